// Copies and fills. Even pageable memory is touched only when the stream gets there.
#include "double.h"

typedef struct {
  char *first;
  bool is_host;
  size_t pitch, height;
} End;

typedef struct {
  Step step;
  // A fill has no source.
  End to, from;
  size_t width, height, depth;
  int byte;
  Object *used[2];
  // The bytes of a small pageable source, if they are read during the call.
  char bytes[];
} Copy;

static Object *check(const Copy *copy, End end, CUcontext context) {
  size_t rows = (copy->depth - 1) * end.height + copy->height - 1;
  Object *memory = memory_at(end.first, rows * end.pitch + copy->width);
  bool is_on_gpu = memory && (memory->kind == DEVICE || memory->kind == GLOBAL);
  if (end.is_host ? is_on_gpu : !memory) forbidden("%p is on the wrong side", end.first);
  if (is_on_gpu && memory->context != context && !context->reaches[memory->context->device])
    forbidden("%p is on a GPU that is no peer", end.first);
  return memory;
}

static char *row(End end, size_t z, size_t y) {
  return end.first + (z * end.height + y) * end.pitch;
}

static void run(Step *step, CUcontext context) {
  Copy *copy = (Copy *)step;
  pthread_mutex_lock(&lock);
  for (int i = 0; i < 2; i++)
    if (copy->used[i]) live(copy->used[i], copy->used[i]->kind);
  pthread_mutex_unlock(&lock);
  for (size_t z = 0; z < copy->depth; z++)
    for (size_t y = 0; y < copy->height; y++)
      copy->from.first ? memmove(row(copy->to, z, y), row(copy->from, z, y), copy->width)
                       : memset(row(copy->to, z, y), copy->byte, copy->width);
}

static bool overruns(End end, size_t size) {
  Object *memory = memory_with(end.first);
  return memory && end.first + size > memory->begin + memory->size;
}

static CUresult submit(Copy copy, CUstream stream) {
  copy.step.run = run;
  copy.height = copy.height ?: 1, copy.depth = copy.depth ?: 1;
  if (!copy.width) return CUDA_SUCCESS;
  if (overruns(copy.to, copy.width) || overruns(copy.from, copy.width))
    return CUDA_ERROR_INVALID_VALUE;
  copy.used[0] = check(&copy, copy.to, current);
  copy.used[1] = copy.from.first ? check(&copy, copy.from, current) : NULL;
  bool is_pageable = !copy.used[0] || (copy.from.first && !copy.used[1]);
  bool blocks = is_pageable && setting("DOUBLE_PAGEABLE_BLOCKS", 0);
  bool is_small = blocks && copy.used[0] && copy.height * copy.depth == 1 && copy.width <= 64 << 10;
  Copy *step = memcpy(malloc(sizeof copy + is_small * copy.width), &copy, sizeof copy);
  if (is_small) step->from.first = memcpy(step->bytes, copy.from.first, copy.width);
  add_step(stream, &step->step);
  if (!stream || (blocks && !is_small)) finish_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  ENTER(IN_CONTEXT);
  return submit((Copy){.to = {(char *)to}, .from = {(char *)from, true}, size}, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER(IN_CONTEXT);
  return submit((Copy){.to = {to, true}, .from = {(char *)from}, size}, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, NULL);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, NULL);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER(IN_CONTEXT);
  return submit((Copy){.to = {(char *)to}, .from = {(char *)from}, size}, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  ENTER(IN_CONTEXT);
  return submit((Copy){.to = {(char *)to}, .width = size, .byte = byte}, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char byte, size_t width,
                           size_t height, CUstream stream) {
  ENTER(IN_CONTEXT);
  if (pitch < width) forbidden("the pitch is %zu", pitch);
  return submit((Copy){.to = {(char *)to, false, pitch}, .width = width, height, .byte = byte},
                stream);
}

static End end(CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch, size_t height,
               size_t width) {
  if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
    forbidden("%d is no type of memory", type);
  if (pitch < width || pitch > INT32_MAX) forbidden("the pitch is %zu", pitch);
  bool is_host = type == CU_MEMORYTYPE_HOST;
  return (End){is_host ? (char *)host : (char *)device, is_host, pitch, height};
}

#define END(it, side, height)                                                                      \
  end(it->side##MemoryType, it->side##Host, it->side##Device, it->side##Pitch, height,             \
      it->WidthInBytes)

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *it, CUstream stream) {
  ENTER(IN_CONTEXT);
  return submit((Copy){.to = END(it, dst, 0), END(it, src, 0), it->WidthInBytes, it->Height},
                stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *it, CUstream stream) {
  ENTER(IN_CONTEXT);
  if (it->srcHeight < it->Height || it->dstHeight < it->Height) forbidden("the planes overlap");
  End to = END(it, dst, it->dstHeight), from = END(it, src, it->srcHeight);
  return submit((Copy){.to = to, from, it->WidthInBytes, it->Height, it->Depth}, stream);
}
