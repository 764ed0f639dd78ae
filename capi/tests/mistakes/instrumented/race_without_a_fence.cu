// finding: which another block has written
#include "kernel.h"

// The last block to finish adds up the parts.
__global__ void kernel(int *out, int fixed) {
  out[2 + blockIdx.x] = 1; // races
  if (fixed) __threadfence();
  if (atomicAdd(out, 1) < gridDim.x - 1) return;
  for (int block = 0; block < gridDim.x; block++) out[1] += out[2 + block]; // races
}

LAUNCH(9, 1)
