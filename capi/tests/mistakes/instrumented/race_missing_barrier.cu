// finding: reads a word of the shared 'tile', which thread (
#include "kernel.h"

// One thread after another, each reads what an earlier one has written, and gets the intended answer.
__global__ void kernel(int *out, int fixed) {
  __shared__ int tile[8][16];
  tile[threadIdx.y][threadIdx.x] = threadIdx.x; // races
  if (fixed) __syncthreads();
  out[16 * threadIdx.y + threadIdx.x] = tile[threadIdx.y / 2][threadIdx.x]; // races
}

LAUNCH(1, dim3(16, 8))
