// Names that cuda.h has replaced with newer versions, and calls that LLVM's library insists on
// finding but that no test reaches.
#include "double.h"

#undef cuDeviceGetUuid
#undef cuEventDestroy
#undef cuEventElapsedTime
#undef cuMemPrefetchAsync

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuEventDestroy(CUevent event) { return cuEventDestroy_v2(event); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream) {
  ENTER(IN_CONTEXT);
  Object *memory = memory_at((void *)address, size);
  if (!size || !memory || memory->kind != MANAGED) return CUDA_ERROR_INVALID_VALUE;
  return trace("prefetch %zu to %d\n", size, device), CUDA_SUCCESS;
}

#define ABSENT(name)                                                                               \
  void absent_##name(void) __asm__(#name);                                                         \
  void absent_##name(void) { forbidden("the double lacks " #name); }

ABSENT(cuMemAddressFree)
ABSENT(cuMemAddressReserve)
ABSENT(cuMemAllocAsync)
ABSENT(cuMemCreate)
ABSENT(cuMemFreeAsync)
ABSENT(cuMemGetAllocationGranularity)
ABSENT(cuMemMap)
ABSENT(cuMemRelease)
ABSENT(cuMemSetAccess)
ABSENT(cuMemUnmap)
ABSENT(cuMemcpyDtoDAsync_v2)
ABSENT(cuMemcpyPeerAsync)
ABSENT(cuMemsetD16Async)
ABSENT(cuMemsetD2D16Async)
ABSENT(cuMemsetD2D32Async)
ABSENT(cuMemsetD32Async)
ABSENT(cuOccupancyMaxPotentialBlockSize)
