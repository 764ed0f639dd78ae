// finding: reads 4 bytes before the start of 'window'
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  int window[6];
  for (int i = 0; i < 6; i++) window[i] = out[64 + i];
  out[threadIdx.x] = window[(int)threadIdx.x % 6 - !fixed]; // trips
}

LAUNCH(1, 32)
