// Davit keeps all of its CUDA in one header.
#include "cuda_runtime.h"

#ifdef DAVIT_HAS_KERNELS
#define DAVIT_DRIVER_TYPE(name) typedef int name DAVIT_LACKS("the driver API; use the runtime API");
DAVIT_DRIVER_TYPE(CUresult)
DAVIT_DRIVER_TYPE(CUdevice)
DAVIT_DRIVER_TYPE(CUdeviceptr)
DAVIT_DRIVER_TYPE(CUcontext)
DAVIT_DRIVER_TYPE(CUmodule)
#endif
