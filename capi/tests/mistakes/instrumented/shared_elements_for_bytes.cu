// finding: of which the launch has asked for 64 bytes
#include "kernel.h"

__global__ void kernel(int *out, int) {
  extern __shared__ int all[];
  all[threadIdx.x] = 1; // trips
  __syncthreads();
  out[threadIdx.x] = all[0];
}

LAUNCH(1, 64, fixed ? 64 * sizeof(int) : 64)
