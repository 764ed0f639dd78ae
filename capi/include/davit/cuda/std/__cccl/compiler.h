// Prepares for NVIDIA's header of this name, which all of Thrust, CUB and libcu++ start with.

// It would expect more of cuda_fp8.h than Davit's has.
#ifndef CCCL_DISABLE_NVFP8_SUPPORT
#define CCCL_DISABLE_NVFP8_SUPPORT
#endif

// It has to see that the compiler is clang, even under the name nvcc.
#pragma push_macro("__NVCC__")
#undef __NVCC__
#include_next <cuda/std/__cccl/compiler.h>
#pragma pop_macro("__NVCC__")
