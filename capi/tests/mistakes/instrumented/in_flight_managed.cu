// finding: the host reads memory without having waited for a kernel that uses it
#include "../twin.h"

__global__ void set(int *x) { x[threadIdx.x] = 1; }

PROGRAM {
  int *x;
  CHECK(!cudaMallocManaged(&x, 4 * N));
  x[N - 1] = 2;
  set<<<1, 32>>>(x); // mapped
  CHECK(*(volatile int *)&x[N - 1] == 2);
  if (fixed) CHECK(!cudaDeviceSynchronize());
  CHECK(x[5] == 1); // trips
  CHECK(!cudaFree(x));
}
