// What CUDA and HIP share under the same names.
#pragma once

#if defined(__CUDA__) || defined(__HIP__)
#define DAVIT_HAS_KERNELS 1
// It has to come before the standard library.
#include <__clang_cuda_math_forward_declares.h>
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __grid_constant__
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#else
#define __host__
#define __device__
#define __global__
#define __shared__
#define __constant__
#define __launch_bounds__(...)
#endif
#define __maxnreg__(...)
#define __builtin_align__(bytes) __align__(bytes)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ __inline__ __attribute__((always_inline))

#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Every function is its file's own, so that none can stand in for a vendor's of the same name.
// Only the toolkit's archive, for callers without the header, defines them otherwise.
#ifndef DAVIT_INLINE
#define DAVIT_INLINE static __inline__ __attribute__((unused))
#endif
#define DAVIT_ANYWHERE static __host__ __device__ __forceinline__ __attribute__((unused))
#define DAVIT_DEVICE static __device__ __forceinline__ __attribute__((unused))
// A function for C++. As a template, it gives way to a program's own function.
#define DAVIT_GIVES(T, name, parameters, ...)                                                      \
  template <int = 0> DAVIT_ANYWHERE T name parameters { return __VA_ARGS__; }

// A default argument.
#ifdef __cplusplus
#define DAVIT_OR(value) = value
#else
#define DAVIT_OR(value)
#endif

#include "vectors.h"

#include "abi.h"

// The stream that a null one stands for in this file.
DAVIT_INLINE struct CUstream_st *__davit_stream(struct CUstream_st *stream) {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
  if (!stream) return (struct CUstream_st *)2;
#endif
  return stream;
}

#ifdef DAVIT_HAS_KERNELS
#include "compiler.h"
#include "device.h"
#include "unsupported.h"
#endif

#include "textures.h"
