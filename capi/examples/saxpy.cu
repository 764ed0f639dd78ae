// y = a x + y, as a CUDA kernel.
#include <cuda_runtime.h>
#include <stdio.h>

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

int main() {
  const int n = 100000;
  float *x, *y;
  if (cudaMallocManaged(&x, n * sizeof *x) || cudaMallocManaged(&y, n * sizeof *y)) return 1;
  for (int i = 0; i < n; i++) x[i] = 1, y[i] = 2;
  saxpy<<<(n + 255) / 256, 256>>>(n, 3, x, y);
  cudaError_t error = cudaDeviceSynchronize();
  printf("%s: y[%d] = %g\n", cudaGetErrorString(error), n - 1, y[n - 1]);
  return error || y[n - 1] != 5;
}
