// A transpose through a padded tile, and sums of its rows, with cooperative groups.
#include <cuda_runtime.h>

#include <cooperative_groups/reduce.h>

#include "../common.h"

namespace cg = cooperative_groups;
const int N = 128, Tile = 32, Rows = 8;

__global__ void transpose(const int *in, int *out, int *row_sums) {
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<16> half = cg::tiled_partition<16>(block);
  __shared__ int tile[Tile][Tile + 1];
  int x = threadIdx.x;
  for (int y = threadIdx.y; y < Tile; y += Rows)
    tile[y][x] = in[(blockIdx.y * Tile + y) * N + blockIdx.x * Tile + x];
  cg::sync(block);
  for (int y = threadIdx.y; y < Tile; y += Rows) {
    int row = blockIdx.x * Tile + y, sum = out[row * N + blockIdx.y * Tile + x] = tile[x][y];
    sum = cg::reduce(half, sum, cg::plus<int>());
    if (half.thread_rank() == 5) atomicAdd(&row_sums[row], sum);
  }
}

int main() {
  auto in = noise<int>(N * N, 1000);
  int *d_out = zeros<int>(N * N), *d_sums = zeros<int>(N);
  transpose<<<dim3(N / Tile, N / Tile), dim3(Tile, Rows)>>>(to_device(in), d_out, d_sums);
  auto out = to_host(d_out, N * N), sums = to_host(d_sums, N);
  for (int i = 0; i < N * N; i++) {
    CHECK(out[i] == in[i % N * N + i / N]);
    sums[i / N] -= out[i];
  }
  CHECK(sums == std::vector<int>(N));
}
