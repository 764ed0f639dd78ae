// A kernel that needs many registers cannot have a large block.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void hungry(float *cells, int turns) {
  float own[120];
#pragma unroll
  for (int i = 0; i < 120; i++) own[i] = cells[i];
  while (turns--)
#pragma unroll
    for (int i = 0; i < 120; i++) own[i] += own[(i + 7) % 120];
#pragma unroll
  for (int i = 0; i < 120; i++) cells[120 + i] = own[i] + 1;
}

int main() {
  cudaFuncAttributes found;
  OK(cudaFuncGetAttributes(&found, hungry));
  CHECK(found.maxThreadsPerBlock <= 512);
  float *cells = zeros<float>(240);
  hungry<<<1, found.maxThreadsPerBlock + 32>>>(cells, 2);
  EXPECT(cudaErrorLaunchOutOfResources, cudaGetLastError());
  hungry<<<1, found.maxThreadsPerBlock>>>(cells, 2);
  CHECK(to_host(cells, 240)[239] == 1);
}
