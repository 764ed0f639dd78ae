// Reverses an array through shared memory. docs/diagnostics.md finds the mistake.
#include <cstdio>

__global__ void reverse(int *values) {
  __shared__ int tile[32];
  tile[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = tile[31 - threadIdx.x];
}

int main() {
  int *values;
  cudaMallocManaged(&values, 32 * sizeof *values);
  for (int i = 0; i < 32; i++) values[i] = i;
  reverse<<<1, 32>>>(values);
  cudaDeviceSynchronize();
  printf("%d to %d\n", values[0], values[31]);
  cudaFree(values);
}
