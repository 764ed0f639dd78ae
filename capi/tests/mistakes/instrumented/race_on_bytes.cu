// finding: byte 1 of an allocation of 4096 bytes, which thread
#include "kernel.h"

// Neighbouring bytes are no race, even after the same memory has been used in words.
__global__ void kernel(int *out, int fixed) {
  out[threadIdx.x] = -1;
  __syncthreads();
  ((char *)out)[threadIdx.x == 40 && !fixed ? 1 : threadIdx.x] = threadIdx.x; // trips
}

LAUNCH(1, 64)
