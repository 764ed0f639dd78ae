// finding: writes past the end of an allocation of 400 bytes
#include "twin.h"

__global__ void clear(float *x, int n) {
  if (threadIdx.x < n) x[threadIdx.x] = 0; // trips
}

PROGRAM {
  float *x;
  CHECK(!cudaMalloc(&x, N * sizeof *x)); // mapped
  clear<<<1, 128>>>(x, fixed ? N : 128);
  CHECK(!cudaFree(x));
}
