// An exclusive scan by an upward and a downward sweep, applied to its own block sums.
#include <cuda_runtime.h>

#include "../common.h"

const int Threads = 128, Span = 2 * Threads;

__global__ void scan_blocks(int *values, int n, int *sums) {
  extern __shared__ int tree[];
  int t = threadIdx.x, first = blockIdx.x * Span;
  for (int i = t; i < Span; i += Threads) tree[i] = first + i < n ? values[first + i] : 0;
  for (int stride = 1; stride < Span; stride *= 2) {
    __syncthreads();
    int right = (2 * t + 2) * stride - 1;
    if (right < Span) tree[right] += tree[right - stride];
  }
  if (t == 0) sums[blockIdx.x] = tree[Span - 1], tree[Span - 1] = 0;
  for (int stride = Threads; stride > 0; stride /= 2) {
    __syncthreads();
    int right = (2 * t + 2) * stride - 1;
    if (right < Span) {
      int left = tree[right - stride];
      tree[right - stride] = tree[right];
      tree[right] += left;
    }
  }
  __syncthreads();
  for (int i = t; i < Span && first + i < n; i += Threads) values[first + i] = tree[i];
}

__global__ void add_sums(int *values, int n, const int *sums) {
  int i = blockIdx.x * Span + threadIdx.x;
  if (i < n) values[i] += sums[blockIdx.x];
}

void scan(int *values, int n) {
  int blocks = blocks_for(n, Span), *sums = zeros<int>(blocks);
  scan_blocks<<<blocks, Threads, Span * sizeof(int)>>>(values, n, sums);
  if (blocks > 1) {
    scan(sums, blocks);
    add_sums<<<blocks, Span>>>(values, n, sums);
  }
  OK(cudaFree(sums));
}

int main() {
  auto values = noise<int>(70001, 100);
  int *scanned = to_device(values);
  scan(scanned, values.size());
  std::exclusive_scan(values.begin(), values.end(), values.begin(), 0);
  CHECK(to_host(scanned, values.size()) == values);
}
