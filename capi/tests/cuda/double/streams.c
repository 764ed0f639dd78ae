// Streams, each with a thread that dawdles before every step, and events.
#include "double.h"
#include <time.h>
#include <unistd.h>

struct CUstream_st {
  Object object;
  Step *first, **last;
  long added, done;
  bool is_destroyed, is_blocking;
  // The one that was started before it.
  CUstream older;
};

static struct CUstream_st legacy[MAX_GPUS];
static CUstream newest;

// One record of an event. Waits keep to it when the event is recorded again.
typedef struct {
  CUstream stream;
  long position;
  double milliseconds;
} Record;

struct CUevent_st {
  Object object;
  Record *latest;
  unsigned flags;
};

typedef struct {
  Step step;
  Record *record;
  CUhostFn function;
  void *data;
  CUstreamCallback callback;
} Errand;

static void *work(void *argument) {
  CUstream stream = argument;
  CUcontext context = stream->object.context;
  pthread_mutex_lock(&lock);
  while (stream->first || !stream->is_destroyed) {
    Step *step = stream->first;
    if (!step) {
      pthread_cond_wait(&changed, &lock);
      continue;
    }
    pthread_mutex_unlock(&lock);
    long delay = setting("DOUBLE_DELAY_US", 20);
    if (delay) usleep(delay);
    pthread_mutex_lock(&lock);
    if (!context->fault || step->runs_after_a_fault) {
      open_device_memory();
      pthread_mutex_unlock(&lock);
      step->run(step, context);
      pthread_mutex_lock(&lock);
      close_device_memory();
    }
    if (!(stream->first = step->next)) stream->last = &stream->first;
    free(step);
    stream->done++;
    pthread_cond_broadcast(&changed);
  }
  pthread_mutex_unlock(&lock);
  free_stacks();
  return NULL;
}

static CUstream start(CUstream stream) {
  pthread_t thread;
  stream->last = &stream->first, stream->older = newest, newest = stream;
  if (pthread_create(&thread, NULL, work, stream) || pthread_detach(thread)) abort();
  return stream;
}

static CUstream resolve(CUstream stream) {
  static __thread CUstream own[MAX_GPUS];
  if (stream > CU_STREAM_PER_THREAD) return live(stream, STREAM);
  if (!current) forbidden("a default stream needs a current context");
  if (stream == CU_STREAM_PER_THREAD) {
    stream = own[current->device] = own[current->device] ?: calloc(1, sizeof *stream);
    stream->is_blocking = true;
  } else {
    stream = &legacy[current->device];
  }
  stream->object.context = current;
  return stream->last ? stream : start(stream);
}

// Whether work in one stream waits for earlier work in the other.
static bool take_turns(CUstream one, CUstream other) {
  CUstream of_context = &legacy[one->object.context->device];
  return one->object.context == other->object.context &&
         ((one == of_context && other->is_blocking) || (other == of_context && one->is_blocking));
}

static CUresult reach(CUstream stream, long position, bool waits) {
  while (waits && stream->done < position) pthread_cond_wait(&changed, &lock);
  if (waits) flush_printf();
  return stream->object.context->fault ?: stream->done < position ? CUDA_ERROR_NOT_READY : 0;
}

static void await(Step *step, CUcontext context) {
  Record *record = ((Errand *)step)->record;
  pthread_mutex_lock(&lock);
  reach(record->stream, record->position, true);
  pthread_mutex_unlock(&lock);
}

static Step *copy_of(Errand errand) { return memcpy(malloc(sizeof errand), &errand, sizeof errand); }

static void append(CUstream stream, Step *step) {
  step->next = NULL;
  *stream->last = step, stream->last = &step->next;
  stream->added++;
  pthread_cond_broadcast(&changed);
}

static void add_in_turn(CUstream stream, Step *step) {
  for (CUstream other = newest; other; other = other->older) {
    if (other->done == other->added || !take_turns(stream, other)) continue;
    Record *record = malloc(sizeof *record);
    *record = (Record){other, other->added};
    append(stream, copy_of((Errand){.step.run = await, record}));
  }
  append(stream, step);
}

void add_step(CUstream stream, Step *step) {
  stream = resolve(stream);
  if (stream->object.context != current) forbidden("the stream is of another context");
  add_in_turn(stream, step);
}

// The legacy stream's work includes that of the blocking streams.
static CUresult reach_end(CUstream stream, bool waits) {
  CUresult result = reach(stream, stream->added, waits);
  for (CUstream other = newest; other && !result; other = other->older)
    if (other->is_blocking && take_turns(stream, other)) result = reach(other, other->added, waits);
  return result;
}

void finish_stream(CUstream stream) { reach_end(resolve(stream), true); }

void finish_context(void) {
  for (CUstream stream = newest; stream; stream = stream->older)
    if (stream->object.context == current) reach(stream, stream->added, true);
}

CUresult cuCtxSynchronize(void) {
  ENTER_ANYWAY(IN_CONTEXT);
  return finish_context(), current->fault ?: failure;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(IN_CONTEXT);
  *stream = start(make(STREAM, sizeof **stream));
  return (*stream)->is_blocking = !(flags & CU_STREAM_NON_BLOCKING), CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  ENTER(INITIALIZED);
  return *flags = stream > CU_STREAM_PER_THREAD && !resolve(stream)->is_blocking, CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER(INITIALIZED);
  return *context = resolve(stream)->object.context, CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER_ANYWAY(INITIALIZED);
  unmake(live(stream, STREAM));
  stream->is_destroyed = true;
  pthread_cond_broadcast(&changed);
  return failure;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER_ANYWAY(INITIALIZED);
  return reach_end(resolve(stream), true) ?: failure;
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER_ANYWAY(INITIALIZED);
  return reach_end(resolve(stream), failure) ?: failure;
}

static void add_errand(CUstream stream, Errand errand) { add_step(stream, copy_of(errand)); }

static void call(Step *step, CUcontext context) {
  Errand *errand = (Errand *)step;
  is_in_callback = true;
  if (errand->function) errand->function(errand->data);
  if (errand->callback) errand->callback(NULL, context->fault, errand->data);
  is_in_callback = false;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data,
                             unsigned flags) {
  ENTER(IN_CONTEXT);
  Step step = {.run = call, .runs_after_a_fault = true};
  return add_errand(stream, (Errand){step, .data = data, callback}), CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  ENTER(IN_CONTEXT);
  return add_errand(stream, (Errand){.step.run = call, NULL, function, data}), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(IN_CONTEXT);
  return *event = make(EVENT, sizeof **event), (*event)->flags = flags, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_ANYWAY(INITIALIZED);
  return unmake(live(event, EVENT)), failure;
}

static void stamp(Step *step, CUcontext context) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  ((Errand *)step)->record->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(IN_CONTEXT);
  if (((Object *)live(event, EVENT))->context != current) forbidden("the event is another's");
  Record *record = event->latest = malloc(sizeof *record);
  add_errand(stream, (Errand){.step.run = stamp, record});
  record->stream = resolve(stream), record->position = record->stream->added;
  return CUDA_SUCCESS;
}

static CUresult reach_event(CUevent event, bool waits) {
  Record *record = ((CUevent)live(event, EVENT))->latest;
  return record ? reach(record->stream, record->position, waits) : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER_ANYWAY(INITIALIZED);
  return reach_event(event, failure) ?: failure;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER_ANYWAY(INITIALIZED);
  return reach_event(event, true) ?: failure;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER(INITIALIZED);
  if (reach_event(start, false) || reach_event(end, false)) return CUDA_ERROR_NOT_READY;
  if (!start->latest || !end->latest || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
    return CUDA_ERROR_INVALID_HANDLE;
  if (start->object.context != end->object.context) forbidden("the events are of two contexts");
  return *milliseconds = end->latest->milliseconds - start->latest->milliseconds, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(stream ? INITIALIZED : IN_CONTEXT);
  Record *record = ((CUevent)live(event, EVENT))->latest;
  // The stream's context need not be current.
  if (record) add_in_turn(resolve(stream), copy_of((Errand){.step.run = await, record}));
  return CUDA_SUCCESS;
}
