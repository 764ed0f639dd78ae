// finding: blocks cannot wait for each other
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  if (threadIdx.x > 0) return;
  if (fixed)
    atomicAdd(out, blockIdx.x + 1);
  else
    out[0] += blockIdx.x + 1; // trips
}

LAUNCH(40, 32)
