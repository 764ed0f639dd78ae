// The CUDA runtime API on Davit, for C and C++, and what kernels can use in a .cu file.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include "detail/common.h"

#define CUDART_VERSION 12000
#define CUDA_VERSION CUDART_VERSION
#define CUDART_CB
#define CUDARTAPI
// Programs test NVIDIA's include guards to learn what is declared.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__

#define DAVIT_(name) cuda##name
#define DAVIT_PREFIX "cuda"
#define DAVIT_ATTRIBUTE_NAMES(name, number) cudaDevAttr##name = number,
#define DAVIT_PROPERTIES cudaDeviceProp
#include "detail/api.h"

typedef struct cudaDeviceProp cudaDeviceProp;
