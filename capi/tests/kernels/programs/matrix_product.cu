// A product of matrices in tiles of shared memory, with ragged edges.
#include <cuda_runtime.h>

#include "../common.h"

template <int Tile>
__global__ void multiply(const float *a, const float *b, float *c, int rows, int inner, int cols) {
  __shared__ float left[Tile][Tile], right[Tile][Tile];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * Tile + y, col = blockIdx.x * Tile + x;
  float sum = 0;
  for (int at = 0; at < inner; at += Tile) {
    left[y][x] = row < rows && at + x < inner ? a[row * inner + at + x] : 0;
    right[y][x] = col < cols && at + y < inner ? b[(at + y) * cols + col] : 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Tile; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  if (row < rows && col < cols) c[row * cols + col] = sum;
}

template <int Tile> void test(int rows, int inner, int cols) {
  auto a = noise<float>(rows * inner, 16), b = noise<float>(inner * cols, 16);
  float *d_c = zeros<float>(rows * cols);
  dim3 grid(blocks_for(cols, Tile), blocks_for(rows, Tile));
  multiply<Tile><<<grid, dim3(Tile, Tile)>>>(to_device(a), to_device(b), d_c, rows, inner, cols);
  auto c = to_host(d_c, rows * cols);
  for (int row = 0; row < rows; row++)
    for (int col = 0; col < cols; col++) {
      float sum = 0;
      for (int k = 0; k < inner; k++) sum += a[row * inner + k] * b[k * cols + col];
      CHECK(c[row * cols + col] == sum);
    }
}

int main() {
  test<16>(100, 77, 130);
  test<32>(65, 96, 33);
}
