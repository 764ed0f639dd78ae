// What Davit lacks, declared so that a use of it is a clear error.
#pragma once

#ifdef DAVIT_ON_GPU
#define __managed__                                                                                \
  _Pragma("GCC error \"Davit has __managed__ variables only for the CPU; use cudaMallocManaged\"")
#elif defined(__DAVIT_CPU__)
#define __managed__ __device__ __attribute__((section(".davit.managed")))
#else
#define __managed__ __device__
#endif

#define DAVIT_LACKS(what) __attribute__((unavailable("Davit does not support " what)))

typedef uint64_t cudaSurfaceObject_t DAVIT_LACKS("surfaces"), hipSurfaceObject_t
    DAVIT_LACKS("surfaces");
typedef void *cudaGraph_t DAVIT_LACKS("graphs"), *hipGraph_t DAVIT_LACKS("graphs");
