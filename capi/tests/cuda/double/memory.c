// Allocations. Device memory is never reused, and the host cannot touch it while streams are idle.
#include "double.h"
#include <sys/mman.h>

enum { ALIGNMENT = 256, PAGE = 4096, GRAIN = 2 << 20 };
#define ARENA (1UL << 40)

static char *arena;
// The first allocation is no more aligned than the driver promises.
static size_t top = ALIGNMENT, allocated;
static int openers;

Object *memory_with(const void *address) {
  Object *it = objects;
  while (it && (it->kind > GLOBAL || (size_t)((char *)address - it->begin) >= it->size))
    it = it->next;
  return it;
}

Object *memory_at(const void *address, size_t size) {
  const char *first = address;
  for (Object *it = objects; it; it = it->next) {
    if (it->kind > GLOBAL || first + size <= it->begin || it->begin + it->size <= first) continue;
    if (first < it->begin || it->begin + it->size < first + size)
      forbidden("%zu bytes at %p are only partly in an allocation", size, address);
    return it;
  }
  if (arena && (size_t)(first - arena) < ARENA) forbidden("%p is not allocated", address);
  return NULL;
}

static void protect(void) {
  if (arena && mprotect(arena, top, openers ? PROT_READ | PROT_WRITE : PROT_NONE)) abort();
}

void open_device_memory(void) {
  if (!openers++) protect();
}

void close_device_memory(void) {
  if (!--openers) protect();
}

static Object *add(Kind kind, void *begin, size_t size) {
  if (!size) forbidden("the size is zero");
  Object *memory = make(kind, sizeof *memory);
  memory->begin = begin, memory->size = size;
  return memory;
}

static Object *take(const void *address, Kind kind, Kind other) {
  Object *memory = memory_at(address, 1);
  if (!memory || memory->begin != address || (memory->kind != kind && memory->kind != other))
    forbidden("%p is not an allocation of that kind", address);
  unmake(memory);
  return memory;
}

static void *dirty(char *begin, size_t size) {
  return memset(begin, 0xa5, size < 1 << 20 ? size : 1 << 20);
}

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Allocations are adjacent, and a large one has whole grains.
static size_t unit_of(size_t size) { return size > GRAIN / 2 ? GRAIN : ALIGNMENT; }

static void *allocate_on_host(Kind kind, size_t size) {
  char *pages;
  if (posix_memalign((void **)&pages, PAGE, size + ALIGNMENT)) return NULL;
  return add(kind, dirty(pages + ALIGNMENT, size), size)->begin;
}

// Contexts and modules take memory too.
static size_t room(void) {
  size_t all = setting("DOUBLE_MEMORY", 16L << 30), taken = allocated + all / 64;
  for (Object *it = objects; it; it = it->next)
    taken += it->kind == FUNCTION ? PAGE : it->kind == GLOBAL ? it->size : 0;
  return taken < all ? all - taken : 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  ENTER(IN_CONTEXT);
  size_t taken = round_up(size, unit_of(size));
  if (taken > room()) return CUDA_ERROR_OUT_OF_MEMORY;
  if (!arena) arena = mmap(0, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  char *begin = (char *)round_up((size_t)arena + top, unit_of(size));
  top = begin + taken - arena, allocated += taken;
  openers++, protect();
  *address = (CUdeviceptr)add(DEVICE, dirty(begin, size), size)->begin;
  close_device_memory();
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
  ENTER(IN_CONTEXT);
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) forbidden("bad flags");
  *address = (CUdeviceptr)allocate_on_host(MANAGED, size);
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER_ANYWAY(IN_CONTEXT);
  finish_context();
  Object *memory = take((void *)address, DEVICE, MANAGED);
  if (memory->kind == MANAGED) return free(memory->begin - ALIGNMENT), failure;
  size_t taken = round_up(memory->size, unit_of(memory->size));
  if (unit_of(memory->size) == GRAIN) madvise(memory->begin, taken, MADV_DONTNEED);
  allocated -= taken;
  return failure;
}

void *allocate_in_kernel(CUcontext context, size_t size) {
  context->has_used_heap = true;
  if (!size || size > (context->heap_limit ?: 8 << 20) - context->heap_used) return NULL;
  context->heap_used += size;
  Object *memory = add(HEAP, dirty(malloc(size), size), size);
  return memory->context = context, memory->begin;
}

void free_in_kernel(void *address) {
  if (!address) return;
  Object *memory = take(address, HEAP, HEAP);
  memory->context->heap_used -= memory->size;
  free(address);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  ENTER(IN_CONTEXT);
  *address = allocate_on_host(PINNED, size);
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocHost(void **address, size_t size) { return cuMemHostAlloc(address, size, 0); }

CUresult cuMemFreeHost(void *address) {
  ENTER_ANYWAY(IN_CONTEXT);
  free(take(address, PINNED, PINNED)->begin - ALIGNMENT);
  return failure;
}

CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) {
  ENTER(IN_CONTEXT);
  if (memory_at(address, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  // The system refuses to write to a page that is read-only. Otherwise this changes nothing.
  char *page = (char *)address - (uintptr_t)address % PAGE;
  if (!(flags & CU_MEMHOSTREGISTER_READ_ONLY) && madvise(page, PAGE, MADV_POPULATE_WRITE))
    return CUDA_ERROR_INVALID_VALUE;
  return add(REGISTERED, address, size), CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
  ENTER_ANYWAY(IN_CONTEXT);
  return take(address, REGISTERED, REGISTERED), failure;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
  ENTER(IN_CONTEXT);
  if (!memory_at(host, 1)) return CUDA_ERROR_INVALID_VALUE;
  return *address = (CUdeviceptr)host, CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  ENTER(IN_CONTEXT);
  *total = setting("DOUBLE_MEMORY", 16L << 30);
  return *available = room(), CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER(INITIALIZED);
  Object *it = memory_with((void *)address);
  if (!it) return CUDA_ERROR_INVALID_VALUE;
  bool is_host = it->kind == PINNED || it->kind == REGISTERED;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    *(int *)value = it->context->device;
  else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    *(int *)value = is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
    *(void **)value = it->begin;
  else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
    *(size_t *)value = it->size;
  else
    forbidden("the double has no pointer attribute %d", attribute);
  return CUDA_SUCCESS;
}
