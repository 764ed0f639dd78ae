// faults CASE: a kernel that fails. The error sticks to its device until that is reset.
#include <cuda_runtime.h>

#include <string>

#include "common.h"

__global__ void two_barriers(int *) {
  if (threadIdx.x < 5)
    __syncthreads();
  else
    __syncthreads();
}

__global__ void wide_mask(int *out) {
  if (threadIdx.x < 16) *out = __shfl_sync(0xffffffff, 1, 0);
  __syncthreads();
}

__global__ void asserts(int *) { assert(blockIdx.x != 2 || threadIdx.x != 7); }
__global__ void traps(int *) { __trap(); }

// Threads that have returned do not hold a barrier up.
__global__ void leaves_early(int *out) {
  if (threadIdx.x % 2) return;
  __syncthreads();
  atomicAdd(out, __syncthreads_count(1));
}

int main(int, char **argv) {
  std::string name = argv[1];
  auto kernel = name == "two_barriers" ? two_barriers
                : name == "wide_mask"  ? wide_mask
                : name == "asserts"    ? asserts
                                       : traps;
  cudaError_t wanted = kernel == asserts ? cudaErrorAssert : cudaErrorLaunchFailure;
  int *out = zeros<int>(1);
  kernel<<<4, 64, 0, cudaStreamPerThread>>>(out);
  EXPECT(wanted, cudaDeviceSynchronize());
  EXPECT(wanted, cudaMalloc(&out, 4));
  EXPECT(wanted, cudaGetLastError());
  OK(cudaSetDevice(1));
  OK(cudaFree(zeros<int>(1)));
  OK(cudaSetDevice(0));
  OK(cudaDeviceReset());
  out = zeros<int>(1);
  leaves_early<<<4, 64, 0, cudaStreamPerThread>>>(out);
  CHECK(to_host(out, 1)[0] == 4 * 32 * 32);
}
