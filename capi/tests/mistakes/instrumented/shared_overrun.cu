// finding: writes past the end of 'first', at byte 128 of 128
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  __shared__ int first[32];
  if (threadIdx.x < 33 - fixed) first[threadIdx.x] = 1; // trips
  __syncthreads();
  out[threadIdx.x] = first[threadIdx.x % 32];
}

LAUNCH(1, 64)
