// A histogram of bytes, with a private copy for each block.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void count(const unsigned char *bytes, int n, unsigned *bins) {
  __shared__ unsigned own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
    atomicAdd(&own[bytes[i]], 1);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

int main() {
  auto bytes = noise<unsigned char>(1 << 20, 251);
  std::vector<unsigned> wanted(256);
  for (unsigned char byte : bytes) wanted[byte]++;
  unsigned *bins = to_device(noise<unsigned>(256, 9));
  OK(cudaMemset(bins, 0, 256 * sizeof *bins));
  count<<<64, 256>>>(to_device(bytes), bytes.size(), bins);
  CHECK(to_host(bins, 256) == wanted);
}
