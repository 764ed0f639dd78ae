// Where C++ leaves a result undefined, a kernel has a GPU's, both in one thread and in many.
#include <cuda_runtime.h>

#include "common.h"

struct Inputs {
  float big, negative, nan;
  int wide, zero, least, minus_one;
};

__global__ void compute(long long *out, const Inputs *all, int step) {
  const Inputs in = all[threadIdx.x * step];
  long long results[] = {(int)in.big,
                         (int)-in.big,
                         (int)in.nan,
                         (unsigned)in.negative,
                         (unsigned)in.big,
                         (long long)in.big,
                         (int)(double)in.negative,
                         1u << in.wide,
                         ~0u >> in.wide,
                         in.least >> in.wide,
                         7 / in.zero,
                         7u % in.zero,
                         in.least / in.minus_one,
                         in.least - 1 > in.least};
  for (long long result : results) out[threadIdx.x] = result, out += 32;
}

// An index wraps in the middle of a warp.
__global__ void wraps(int *out, const int *in, unsigned first, int signed_first) {
  unsigned index = first + threadIdx.x;
  long wide = signed_first + (int)threadIdx.x;
  out[threadIdx.x] = (index < 100 ? in[index] : 0) + (wide < 0 ? in[wide - INT_MIN] : 0);
}

int main() {
  const long long wanted[] = {INT_MAX, INT_MIN, 0,  0,  UINT_MAX, LLONG_MAX, -3,
                              0,       0,       -1, -1, UINT_MAX, INT_MIN,   1};
  Inputs *in = to_device(std::vector<Inputs>(32, {1e20f, -3.5f, NAN, 32, 0, INT_MIN, -1}));
  for (int threads : {1, 32}) {
    long long *out = zeros<long long>(14 * 32);
    compute<<<1, threads>>>(out, in, 1);
    auto got = to_host(out, 14 * 32);
    for (int i = 0; i < 14 * 32; i++) CHECK(i % 32 >= threads || got[i] == wanted[i / 32]);
  }

  auto numbers = noise<int>(100, 1000);
  int *out = zeros<int>(32);
  wraps<<<1, 32>>>(out, to_device(numbers), -5, INT_MAX - 9);
  auto got = to_host(out, 32);
  for (int t = 0; t < 32; t++)
    CHECK(got[t] == (t >= 5 ? numbers[t - 5] : 0) + (t >= 10 ? numbers[t - 10] : 0));
}
