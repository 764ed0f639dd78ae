// Barriers in a recursive and in a virtual function, for which each thread needs a stack.
#include <cuda_runtime.h>

#include "common.h"

__device__ int gather(int *cells, unsigned span) {
  if (span == 1) return cells[threadIdx.x];
  int own = gather(cells, span / 2);
  __syncthreads();
  cells[threadIdx.x] = own;
  __syncthreads();
  return own + cells[threadIdx.x ^ span / 2];
}

struct Step {
  __device__ virtual int apply(int value) { return __shfl_xor_sync(0xffffffff, value, 1); }
};

__global__ void sum(int *out, unsigned span) {
  __shared__ int cells[1024];
  __shared__ Step *step;
  cells[threadIdx.x] = threadIdx.x;
  if (threadIdx.x == 0) step = new Step;
  int total = gather(cells, span);
  out[blockIdx.x * blockDim.x + threadIdx.x] = step->apply(total + threadIdx.x);
}

int main() {
  int *out = zeros<int>(3 * 1024);
  sum<<<3, 1024>>>(out, 1024);
  auto got = to_host(out, 3 * 1024);
  for (int i = 0; i < 3 * 1024; i++) CHECK(got[i] == 1023 * 512 + (i % 1024 ^ 1));
}
