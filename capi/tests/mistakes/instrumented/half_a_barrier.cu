// note: without reaching the `__syncthreads()`
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  out[threadIdx.x] = 1;
  if (fixed || threadIdx.x < 32) __syncthreads(); // trips
}

LAUNCH(1, 64)
