// A sum by shuffles within warps, and then across them.
#include <cuda_runtime.h>

#include "../common.h"

template <class T> __device__ T warp_sum(T value) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2)
    value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}

template <class T> __global__ void sum(const T *values, int n, T *total) {
  __shared__ T partial[32];
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  T value = warp_sum(i < n ? values[i] : 0);
  if (lane == 0) partial[warp] = value;
  __syncthreads();
  if (warp == 0) {
    value = warp_sum(lane < blockDim.x / 32 ? partial[lane] : 0);
    if (lane == 0) atomicAdd(total, value);
  }
}

template <class T> void test(int n, int threads) {
  auto values = noise<T>(n, 100);
  T *total = zeros<T>(1);
  sum<<<blocks_for(n, threads), threads>>>(to_device(values), n, total);
  CHECK(to_host(total, 1)[0] == std::accumulate(values.begin(), values.end(), T()));
}

int main() {
  test<int>(100000, 256);
  test<float>(5000, 1024);
  test<double>(777, 96);
}
