// Keeps the multiples of three, with one atomic addition for each warp.
#include <cuda_runtime.h>

#include <algorithm>

#include "../common.h"

__global__ void keep(const int *values, int n, int *kept, int *count, int *blocks_with_any) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % warpSize;
  bool wanted = i < n && values[i] % 3 == 0;
  unsigned mask = __ballot_sync(0xffffffff, wanted);
  if (wanted) {
    int leader = __ffs(mask) - 1, first = 0;
    if (lane == leader) first = atomicAdd(count, __popc(mask));
    kept[__shfl_sync(mask, first, leader) + __popc(mask & ((1u << lane) - 1))] = values[i];
  }
  if (__syncthreads_or(wanted) && threadIdx.x == 0) atomicAdd(blocks_with_any, 1);
}

int main() {
  const int n = 10007, threads = 128;
  auto values = noise<int>(n, 1000);
  std::fill_n(values.begin(), 2 * threads, 1);
  int *d_kept = zeros<int>(n), *d_counts = zeros<int>(2);
  keep<<<blocks_for(n, threads), threads>>>(to_device(values), n, d_kept, d_counts, d_counts + 1);
  auto counts = to_host(d_counts, 2), kept = to_host(d_kept, counts[0]);
  values.erase(std::remove_if(values.begin(), values.end(), [](int x) { return x % 3; }),
               values.end());
  std::sort(values.begin(), values.end());
  std::sort(kept.begin(), kept.end());
  CHECK(kept == values && counts[1] == (int)blocks_for(n, threads) - 2);
}
