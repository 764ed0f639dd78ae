// finding: A warp has not run in lockstep
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  __shared__ volatile int part[32];
  part[threadIdx.x] = threadIdx.x; // races
  if (fixed) __syncwarp();
  out[threadIdx.x] = part[threadIdx.x ^ 1]; // races
}

LAUNCH(1, 32)
