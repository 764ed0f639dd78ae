// Initialization, devices, contexts, and what every call goes through.
#include "double.h"
#include <stdarg.h>
#include <unistd.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
Object *objects;
__thread CUcontext current;
__thread bool is_in_callback;

static struct CUctx_st contexts[MAX_GPUS];
static int visible[MAX_GPUS], gpus;
static pid_t owner;
static bool has_exited;
static long calls;
static __thread const char *in_call = "a stream";

long setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? atol(text) : otherwise;
}

void trace(const char *format, ...) {
  if (!getenv("DOUBLE_TRACE")) return;
  static FILE *file;
  if (!file && !(file = fopen(getenv("DOUBLE_TRACE"), "a"))) abort();
  va_list arguments;
  va_start(arguments, format);
  vfprintf(file, format, arguments);
  va_end(arguments);
  if (strchr(format, '\n')) fflush(file);
}

void forbidden(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "the driver forbids this, in %s: ", in_call);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  _exit(70);
}

void *make(Kind kind, size_t size) {
  Object *object = calloc(1, size);
  *object = (Object){.next = objects, .kind = kind, .context = current};
  return objects = object;
}

// Its memory is kept, so that no later handle is the same.
void unmake(void *object) {
  Object **link = &objects;
  while (*link != object) link = &(*link)->next;
  *link = (*link)->next;
}

void *live(void *handle, Kind kind) {
  for (Object *object = objects; object; object = object->next)
    if (object == handle && object->kind == kind) return handle;
  forbidden("%p is not a live handle of kind %d", handle, kind);
}

CUresult enter(const char *call, Needs needs) {
  in_call = call;
  if (owner && owner != getpid()) forbidden("the process was forked after cuInit");
  if (is_in_callback) forbidden("a callback may not call the driver");
  pthread_mutex_lock(&lock);
  trace("%s\n", call);
  if (has_exited) return CUDA_ERROR_DEINITIALIZED;
  if (needs >= INITIALIZED && !owner) forbidden("cuInit has not been called");
  if (needs == IN_CONTEXT && !(current && current->retained)) forbidden("no context is current");
  if (needs == IN_CONTEXT && current->fault) return current->fault;
  // A thread's polls count as one call, since their number depends on timing.
  static _Thread_local const char *last;
  if (call == last && strstr(call, "Query")) return CUDA_SUCCESS;
  last = call;
  if (++calls != setting("DOUBLE_FAIL_CALL", 0)) return CUDA_SUCCESS;
  printf("the double fails %s\n", call);
  return INJECTED;
}

void leave(CUresult *unused) { pthread_mutex_unlock(&lock); }

// The real driver shuts down like this, before the handlers that were registered earlier.
static void shut_down(void) {
  if (owner != getpid()) return;
  pthread_mutex_lock(&lock);
  has_exited = true;
  in_call = "exit";
  if (objects && setting("DOUBLE_NO_LEAKS", 0)) forbidden("kind %d has leaked", objects->kind);
  for (int i = 0; i < gpus && setting("DOUBLE_NO_LEAKS", 0); i++)
    if (contexts[i].retained > 1) forbidden("a context is retained more than once");
  pthread_mutex_unlock(&lock);
}

CUresult cuInit(unsigned flags) {
  ENTER(ANY_TIME);
  if (setting("DOUBLE_INIT_ERROR", 0)) return setting("DOUBLE_INIT_ERROR", 0);
  if (owner) return CUDA_SUCCESS;
  int present = setting("DOUBLE_GPUS", 2), used;
  const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3";
  for (int id; gpus < MAX_GPUS && sscanf(list, "%d%n", &id, &used) == 1 && id >= 0 && id < present;
       list += used + (list[used] == ',')) {
    contexts[gpus].device = gpus;
    visible[gpus++] = id;
  }
  if (!gpus) return CUDA_ERROR_NO_DEVICE;
  owner = getpid();
  atexit(shut_down);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult code, const char **text) {
  *text = code == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
          : code == CUDA_ERROR_MISALIGNED_ADDRESS ? "misaligned address"
          : code == CUDA_ERROR_LAUNCH_FAILED ? "unspecified launch failure"
                                             : "as the double was told";
  return CUDA_SUCCESS;
}

static int gpu(CUdevice device) {
  if (device < 0 || device >= gpus) forbidden("there is no device %d", device);
  return device;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(INITIALIZED);
  return *count = gpus, CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(INITIALIZED);
  return *device = gpu(ordinal), CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
  ENTER(INITIALIZED);
  return snprintf(name, room, "test double %d", visible[gpu(device)]), CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  ENTER(INITIALIZED);
  return memset(uuid, 0x10 + visible[gpu(device)], sizeof *uuid), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  ENTER(INITIALIZED);
  return *bytes = setting("DOUBLE_MEMORY", 16L << 30), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER(INITIALIZED);
#define FACT(name) [CU_DEVICE_ATTRIBUTE_##name]
  const int facts[CU_DEVICE_ATTRIBUTE_MAX] = {
      FACT(COMPUTE_CAPABILITY_MAJOR) = setting("DOUBLE_SM", 90) / 10,
      FACT(COMPUTE_CAPABILITY_MINOR) = setting("DOUBLE_SM", 90) % 10,
      FACT(MAX_THREADS_PER_BLOCK) = 1024,
      FACT(MAX_BLOCK_DIM_X) = 1024,
      FACT(MAX_BLOCK_DIM_Y) = 1024,
      FACT(MAX_BLOCK_DIM_Z) = 64,
      FACT(MAX_GRID_DIM_X) = INT32_MAX,
      FACT(MAX_GRID_DIM_Y) = 65535,
      FACT(MAX_GRID_DIM_Z) = 65535,
      FACT(MAX_SHARED_MEMORY_PER_BLOCK) = 48 << 10,
      FACT(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = SHARED_LIMIT,
      FACT(WARP_SIZE) = 32,
      FACT(MULTIPROCESSOR_COUNT) = 132,
      FACT(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
      FACT(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
      FACT(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = SHARED_LIMIT,
      FACT(UNIFIED_ADDRESSING) = 1,
      FACT(PAGEABLE_MEMORY_ACCESS) = setting("DOUBLE_REACHES_HOST", 0),
  };
  if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE;
  return gpu(device), *value = facts[attribute], CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  ENTER(INITIALIZED);
  return *can = gpu(device) != gpu(peer) && setting("DOUBLE_PEERS", 1), CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER(IN_CONTEXT);
  if (flags || peer == current || !peer->retained || !setting("DOUBLE_PEERS", 1))
    forbidden("that is no peer");
  if (current->reaches[peer->device]) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  return current->reaches[peer->device] = true, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER(INITIALIZED);
  // In exclusive mode, another process has it.
  if (setting("DOUBLE_EXCLUSIVE", 0) >> visible[gpu(device)] & 1) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  *context = &contexts[gpu(device)];
  return (*context)->retained++, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER_ANYWAY(INITIALIZED);
  if (contexts[gpu(device)].retained-- == 0) forbidden("the context is not retained");
  return failure;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
  ENTER(INITIALIZED);
  return *flags = 0, *is_active = contexts[gpu(device)].retained > 0, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  ENTER(INITIALIZED);
  return trace("flags %d %u\n", gpu(device), flags), CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER(INITIALIZED);
  return *context = current, CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(INITIALIZED);
  if (context && !context->retained) forbidden("the context is not retained");
  return current = context, CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER(IN_CONTEXT);
  return *device = current->device, CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
  ENTER(IN_CONTEXT);
  return *value = 1024, CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  ENTER(IN_CONTEXT);
  if (limit == CU_LIMIT_MALLOC_HEAP_SIZE && current->has_used_heap) return CUDA_ERROR_INVALID_VALUE;
  if (limit == CU_LIMIT_MALLOC_HEAP_SIZE) current->heap_limit = value;
  return trace("limit %d %zu\n", limit, value), CUDA_SUCCESS;
}
