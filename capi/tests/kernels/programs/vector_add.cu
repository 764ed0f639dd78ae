// The first program of every book, with a length that is no multiple of the block.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void add(const float *a, const float *b, float *c, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
#ifdef __CUDA_ARCH__
  if (i < n) c[i] = a[i] + b[i];
#else
  (void)i;
#endif
}

int main() {
  const int n = 100003;
  auto a = noise<float>(n, 1000), b = noise<float>(n, 1000);
  float *d_a = to_device(a), *d_b = to_device(b), *d_c = zeros<float>(n + 1);
  add<<<blocks_for(n, 256), 256>>>(d_a, d_b, d_c, n);
  auto c = to_host(d_c, n + 1);
  for (int i = 0; i < n; i++) CHECK(c[i] == a[i] + b[i]);
  CHECK(c[n] == 0);
  for (float *each : {d_a, d_b, d_c}) OK(cudaFree(each));
}
