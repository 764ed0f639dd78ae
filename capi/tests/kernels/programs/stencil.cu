// A seven-point stencil over a grid of three dimensions, in pitched memory.
#include <cuda_runtime.h>

#include "../common.h"

const int X = 37, Y = 22, Z = 13;

__host__ __device__ int relaxed(const int *cell, int row) {
  return (cell[-1] + cell[1] + cell[-row] + cell[row] + cell[-row * Y] + cell[row * Y] + *cell) / 7;
}

__global__ void step(const int *from, int *to, int row) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y,
      z = blockIdx.z * blockDim.z + threadIdx.z, at = (z * Y + y) * row + x;
  if (x > 0 && y > 0 && z > 0 && x < X - 1 && y < Y - 1 && z < Z - 1)
    to[at] = relaxed(from + at, row);
}

int main() {
  auto now = noise<int>(X * Y * Z, 10000), next = now, result = now;
  const size_t width = X * sizeof(int);
  size_t pitch;
  int *grids[2];
  for (int *&grid : grids) {
    OK(cudaMallocPitch(&grid, &pitch, width, Y * Z));
    OK(cudaMemcpy2D(grid, pitch, now.data(), width, width, Y * Z, cudaMemcpyHostToDevice));
  }
  dim3 block(8, 4, 2), grid(blocks_for(X, 8), blocks_for(Y, 4), blocks_for(Z, 2));
  for (int round = 0; round < 6; round++, now = next) {
    step<<<grid, block>>>(grids[round % 2], grids[1 - round % 2], pitch / sizeof(int));
    for (int z = 1; z < Z - 1; z++)
      for (int y = 1; y < Y - 1; y++)
        for (int x = 1, at = (z * Y + y) * X + 1; x < X - 1; x++, at++)
          next[at] = relaxed(&now[at], X);
  }
  OK(cudaMemcpy2D(result.data(), width, grids[0], pitch, width, Y * Z, cudaMemcpyDeviceToHost));
  CHECK(result == now);
}
