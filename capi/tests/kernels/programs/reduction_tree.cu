// A sum in dynamic shared memory, whose last block adds up the others' results.
#include <cuda_runtime.h>

#include "../common.h"

__device__ unsigned finished;

__global__ void sum(const int *values, int n, volatile int *partial, int *total) {
  extern __shared__ int cells[];
  __shared__ bool is_last;
  unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  cells[t] = i < n ? values[i] : 0;
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 32; half /= 2) {
    if (t < half) cells[t] += cells[t + half];
    __syncthreads();
  }
  if (t < 32) {
    // As older books do it, trusting the warp to keep in step.
    volatile int *warp = cells;
    for (int half = 32; half > 0; half /= 2) warp[t] = warp[t] + warp[t + half];
  }
  if (t == 0) {
    partial[blockIdx.x] = cells[0];
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last)
    for (unsigned block = t; block < gridDim.x; block += blockDim.x)
      atomicAdd(total, partial[block]);
}

int main() {
  const int n = 50000, threads = 256, blocks = blocks_for(n, threads);
  for (int round = 0; round < 2; round++) {
    auto values = noise<int>(n, 100);
    int *total = zeros<int>(1);
    sum<<<blocks, threads, threads * sizeof(int)>>>(to_device(values), n, zeros<int>(blocks),
                                                    total);
    CHECK(to_host(total, 1)[0] == std::accumulate(values.begin(), values.end(), 0));
  }
}
