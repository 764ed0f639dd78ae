// The HIP runtime API on Davit, for C and C++, and what kernels can use in a .hip file.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include "../detail/common.h"
#if defined(__CUDA__) && !defined(__HIP__)
// `davit cc` compiles HIP as CUDA, and a kernel's stub then calls cudaLaunchKernel.
#include "../cuda_runtime.h"
#endif

#define DAVIT_(name) hip##name
#define DAVIT_PREFIX "hip"
#define DAVIT_ATTRIBUTE_NAMES(name, number)                                                        \
  hipDevAttr##name = number, hipDeviceAttribute##name = number,
#define DAVIT_PROPERTIES hipDeviceProp_t
#include "../detail/api.h"

// What HIP spells in its own way.
typedef hipDeviceProp_t hipDeviceProp;
typedef hipDeviceAttr hipDeviceAttribute_t;
typedef hipPointerAttributes hipPointerAttribute_t;
typedef hipLimit hipLimit_t;
typedef hipFuncCache hipFuncCache_t;
#define hipDeviceAttributeMultiprocessorCount hipDevAttrMultiProcessorCount
#define hipErrorOutOfMemory hipErrorMemoryAllocation
#define hipErrorNotInitialized hipErrorInitializationError
#define hipErrorInvalidHandle hipErrorInvalidResourceHandle
#define hipErrorNoBinaryForGpu hipErrorNoKernelImageForDevice
#define hipHostMallocDefault hipHostAllocDefault
#define hipHostMallocPortable hipHostAllocPortable
#define hipHostMallocMapped hipHostAllocMapped
#define hipHostMallocWriteCombined hipHostAllocWriteCombined
#define hipHostMallocCoherent 0x40000000u
#define hipHostMallocNonCoherent 0x80000000u
#define hipHostFree hipFreeHost
#define hipStreamDefault 0
typedef void *hipDeviceptr_t;

DAVIT_INLINE hipError_t hipInit(unsigned flags) {
  int count;
  return flags ? (hipError_t)__davit_fail(hipErrorInvalidValue) : hipGetDeviceCount(&count);
}

DAVIT_INLINE hipError_t hipHostMalloc(void **ptr, size_t size, unsigned flags DAVIT_OR(0)) {
  return hipHostAlloc(ptr, size, flags & ~(hipHostMallocCoherent | hipHostMallocNonCoherent));
}

#ifdef __cplusplus
#include "../detail/vector_operators.h"

template <class T> DAVIT_INLINE hipError_t hipHostMalloc(T **ptr, size_t size, unsigned flags = 0) {
  return hipHostMalloc((void **)ptr, size, flags);
}
#endif

#define unsafeAtomicAdd atomicAdd
#define safeAtomicAdd atomicAdd
#define HIP_SYMBOL(symbol) symbol
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define hipLaunchKernelGGL(kernel, grid, block, shared, stream, ...)                               \
  do {                                                                                             \
    kernel<<<(grid), (block), (shared), (stream)>>>(__VA_ARGS__);                                  \
  } while (0)

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z
