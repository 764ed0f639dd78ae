// What device code can use. One of two headers supplies the few things that differ between a GPU
// and a CPU; the host's pass, which only checks device code, reads the CPU's.
#pragma once
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <cmath>
#include <math.h>

#if defined(__CUDA_ARCH__) && !defined(__DAVIT_CPU__)
#define DAVIT_ON_GPU 1
#include "gpu_threads.h"
#else
#include "cpu_threads.h"
#endif

#define DAVIT_CONVERSIONS(name)                                                                    \
  __device__ inline __cuda_builtin_##name##_t::operator dim3() const { return dim3(x, y, z); }     \
  __device__ inline __cuda_builtin_##name##_t::operator uint3() const { return {x, y, z}; }
DAVIT_CONVERSIONS(threadIdx)
DAVIT_CONVERSIONS(blockIdx)
DAVIT_CONVERSIONS(blockDim)
DAVIT_CONVERSIONS(gridDim)

extern "C" {
__device__ int printf(const char *, ...) __attribute__((format(printf, 1, 2)));
__device__ void *malloc(size_t) __attribute__((nothrow, malloc));
__device__ void free(void *) __attribute__((nothrow));
}

DAVIT_DEVICE void *memcpy(void *to, const void *from, size_t size) {
  return __builtin_memcpy(to, from, size);
}
DAVIT_DEVICE void *memset(void *to, int byte, size_t size) {
  return __builtin_memset(to, byte, size);
}
DAVIT_DEVICE clock_t clock() { return clock64(); }

// No launch starts before the one that it follows has ended.
DAVIT_DEVICE void cudaGridDependencySynchronize() {}
DAVIT_DEVICE void cudaTriggerProgrammaticLaunchCompletion() {}

namespace std {
using ::free;
using ::malloc;
using ::memcpy;
using ::memset;
using ::printf;
} // namespace std

#include "atomics.h"
#include "extrema.h"
#include "intrinsics.h"
#include "mathematics.h"
#include "packed.h"
#include "rounding.h"
#include "special_functions.h"
#include "warp.h"

// It declares the operators for devices.
#include <new>
