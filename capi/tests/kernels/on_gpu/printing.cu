// What a kernel prints appears at the next synchronize, even if polling has already found it done.
#include <cuda_runtime.h>
#include <stdio.h>
#include <unistd.h>

__global__ void greet(double real) {
  int *number = (int *)malloc(sizeof *number);
  *number = 7;
  printf("%s %3d %.1f %lld%%\n", "kernel", *number, real, 1LL << 40);
  free(number);
}

int main() {
  greet<<<1, 1>>>(2.5);
  while (cudaStreamQuery(0) == cudaErrorNotReady) {}
  if (cudaDeviceSynchronize() || fflush(stdout)) return 1;
  return write(1, "host\n", 5) != 5;
}
