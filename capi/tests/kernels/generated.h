// What the random kernels of generated_kernels.rs start and end with, and how they are run.
#include <cuda_runtime.h>

#include "common.h"

#define NUMBER threadIdx.x + blockDim.x *(threadIdx.y + blockDim.y * threadIdx.z)
#define KERNEL(name, number, lanes)                                                                \
  __global__ void name(const unsigned *in, unsigned *out, unsigned u) {                            \
    __shared__ unsigned s[96], sums[8];                                                            \
    const unsigned size = blockDim.x * blockDim.y * blockDim.z, t = number;                        \
    const unsigned g = blockIdx.x * size + t, i = 1, m = lanes;                                    \
    unsigned a = in[g], b = t, c = u, d = 5, own[6] = {};                                          \
    for (unsigned k = t; k < 8; k += size) sums[k] = 0;                                            \
    __syncthreads();
#define MEET                                                                                       \
  __syncthreads();                                                                                 \
  out[5000 + g] = sums[t % 8] + a + 3 * b + 5 * c + 7 * d;                                         \
  __syncthreads();
#define END                                                                                        \
  out[6000 + g] = a + 3 * b + 5 * c + 7 * d + own[t % 6];                                          \
  }

// Prints a hash of all that a launch writes.
#define RUN(kernel, ...) run(kernel, #kernel, dim3(__VA_ARGS__))
template <class Kernel> void run(Kernel kernel, const char *name, dim3 block) {
  static const unsigned *in = to_device(noise<unsigned>(4096, 1 << 24));
  unsigned *out = zeros<unsigned>(8192), hash = 0;
  kernel<<<3, block>>>(in, out, block.x + 1);
  for (unsigned word : to_host(out, 8192)) hash = hash * 31 + word;
  printf("%s %u,%u,%u %u\n", name, block.x, block.y, block.z, hash);
  OK(cudaFree(out));
}
