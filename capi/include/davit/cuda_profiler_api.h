// The calls that steer NVIDIA's profiler. They succeed and do nothing, as when none is attached.
#pragma once
#include "cuda_runtime.h"

DAVIT_INLINE cudaError_t cudaProfilerStart(void) { return cudaSuccess; }
DAVIT_INLINE cudaError_t cudaProfilerStop(void) { return cudaSuccess; }
