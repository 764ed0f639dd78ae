// finding: of an allocation of 4 bytes, which was never filled
#include "twin.h"

__global__ void count(int *total) {
  atomicAdd(total, 1); // trips
}

PROGRAM {
  int *total, seen;
  CHECK(!cudaMalloc(&total, sizeof *total)); // mapped
  CHECK(!fixed || !cudaMemset(total, 0, sizeof *total));
  count<<<4, 32>>>(total);
  CHECK(!cudaMemcpy(&seen, total, sizeof seen, cudaMemcpyDeviceToHost) && (!fixed || seen == 128));
}
