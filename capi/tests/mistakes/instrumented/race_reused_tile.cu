// finding: a word of the shared 'tile', which
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  __shared__ int tile[64];
  for (int step = 0; step < 3; step++) {
    tile[threadIdx.x] = step + threadIdx.x; // races
    __syncthreads();
    out[threadIdx.x] += tile[63 - threadIdx.x]; // races
    if (fixed) __syncthreads();
  }
}

LAUNCH(1, 64)
