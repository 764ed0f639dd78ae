// Names that cuda.h has replaced with newer versions, and calls that LLVM's library insists on
// finding but that no test reaches.
#include "double.h"

#undef cuDeviceGetUuid
#undef cuEventDestroy
#undef cuEventElapsedTime

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuEventDestroy(CUevent event) { return cuEventDestroy_v2(event); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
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
ABSENT(cuMemsetD2D8Async)
ABSENT(cuMemsetD32Async)
ABSENT(cuOccupancyMaxPotentialBlockSize)
ABSENT(cuStreamAddCallback)
