// Streams, each with a thread that dawdles before every step, and events.
#include "double.h"
#include <time.h>
#include <unistd.h>

struct CUstream_st {
  Object object;
  Step *first, **last;
  long added, done;
  bool is_destroyed;
};

// One record of an event. Waits keep to it when the event is recorded again.
typedef struct {
  CUstream stream;
  long position;
  double milliseconds;
} Record;

struct CUevent_st {
  Object object;
  Record *latest;
};

typedef struct {
  Step step;
  Record *record;
  CUhostFn function;
  void *data;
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
    usleep(setting("DOUBLE_DELAY_US", 20));
    pthread_mutex_lock(&lock);
    if (!context->fault) {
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
  return NULL;
}

static CUstream start(CUstream stream) {
  pthread_t thread;
  stream->last = &stream->first;
  if (pthread_create(&thread, NULL, work, stream) || pthread_detach(thread)) abort();
  return stream;
}

static CUstream resolve(CUstream stream) {
  static struct CUstream_st legacy[MAX_GPUS];
  if (stream) return live(stream, STREAM);
  stream = &legacy[current->device];
  stream->object.context = current;
  return stream->last ? stream : start(stream);
}

void add_step(CUstream stream, Step *step) {
  stream = resolve(stream);
  if (stream->object.context != current) forbidden("the stream is of another context");
  step->next = NULL;
  *stream->last = step, stream->last = &step->next;
  stream->added++;
  pthread_cond_broadcast(&changed);
}

static CUresult reach(CUstream stream, long position, bool waits) {
  while (waits && stream->done < position) pthread_cond_wait(&changed, &lock);
  return stream->object.context->fault ?: stream->done < position ? CUDA_ERROR_NOT_READY : 0;
}

void finish_stream(CUstream stream) {
  stream = resolve(stream), reach(stream, stream->added, true);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(IN_CONTEXT);
  return *stream = start(make(STREAM, sizeof **stream)), CUDA_SUCCESS;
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
  return stream = resolve(stream), reach(stream, stream->added, true) ?: failure;
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER_ANYWAY(INITIALIZED);
  return stream = resolve(stream), reach(stream, stream->added, failure) ?: failure;
}

static void add_errand(CUstream stream, Errand errand) {
  add_step(stream, memcpy(malloc(sizeof errand), &errand, sizeof errand));
}

static void call(Step *step, CUcontext context) {
  ((Errand *)step)->function(((Errand *)step)->data);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  ENTER(IN_CONTEXT);
  return add_errand(stream, (Errand){.step.run = call, NULL, function, data}), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(IN_CONTEXT);
  return *event = make(EVENT, sizeof **event), CUDA_SUCCESS;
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
  if (!start->latest || !end->latest || start->object.context != end->object.context)
    forbidden("the events cannot be compared");
  return *milliseconds = end->latest->milliseconds - start->latest->milliseconds, CUDA_SUCCESS;
}

static void await(Step *step, CUcontext context) {
  Record *record = ((Errand *)step)->record;
  pthread_mutex_lock(&lock);
  reach(record->stream, record->position, true);
  pthread_mutex_unlock(&lock);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(stream ? INITIALIZED : IN_CONTEXT);
  Record *record = ((CUevent)live(event, EVENT))->latest;
  if (record) add_errand(stream, (Errand){.step.run = await, record});
  return CUDA_SUCCESS;
}
