// Variables that the host and kernels both name.
#include <cuda_runtime.h>

#include "common.h"

__managed__ int total = 5;
__device__ __managed__ float cells[64];

__global__ void add() { atomicAdd(&total, (int)cells[threadIdx.x]), cells[threadIdx.x] += 1; }

int main() {
  CHECK(total == 5 && cells[63] == 0);
  cells[3] = 10;
  add<<<1, 64>>>();
  OK(cudaDeviceSynchronize());
  CHECK(total == 15 && cells[3] == 11);
  const int hundred = 100;
  OK(cudaMemcpyToSymbol(total, &hundred, sizeof hundred));
  OK(cudaSetDevice(1));
  add<<<1, 64>>>();
  OK(cudaDeviceReset());
  add<<<1, 1>>>();
  OK(cudaDeviceSynchronize());
  CHECK(total == 100 + 74 + 2);
}
