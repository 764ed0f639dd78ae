// A grid-stride loop over managed memory, timed with events.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void saxpy(size_t n, float a, const float *__restrict__ x, float *__restrict__ y) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
    y[i] += a * x[i];
}

int main() {
  const size_t n = 1 << 20;
  float *x, *y, ms = 0;
  OK(cudaMallocManaged(&x, n * sizeof *x));
  OK(cudaMallocManaged(&y, n * sizeof *y));
  for (size_t i = 0; i < n; i++) x[i] = i % 100, y[i] = 2;
  OK(cudaMemPrefetchAsync(x, n * sizeof *x, 0));
  int blocks, threads;
  OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, saxpy));
  cudaEvent_t start, stop;
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&stop));
  OK(cudaEventRecord(start));
  saxpy<<<blocks, threads>>>(n, 3, x, y);
  OK(cudaEventRecord(stop));
  OK(cudaEventSynchronize(stop));
  OK(cudaEventElapsedTime(&ms, start, stop));
  CHECK(ms > 0);
  for (size_t i = 0; i < n; i++) CHECK(y[i] == 2 + 3 * (i % 100));
}
