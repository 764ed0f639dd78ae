// A GPU's addresses of shared memory have 32 bits, so an unsigned index below zero goes backwards.
#include <cuda_runtime.h>

#include "../common.h"

enum { Count = 64 };

__global__ void look_back(int *out, const int *in, const unsigned *order) {
  __shared__ int fixed[1 + Count];
  extern __shared__ int dynamic[];
  unsigned i = threadIdx.x;
  fixed[1 + i] = dynamic[i] = in[i];
  if (i == 0) fixed[0] = -1;
  __syncthreads();
  int *tile = fixed + 1, *end = order[i] % 2 ? tile + Count : dynamic + Count;
  out[i] = tile[i - 1];
  out[Count + i] = end[~order[i]];
  int sum = 0;
  for (int *at = tile; at < tile + order[i]; at++) sum += at[order[0] - 1];
  out[2 * Count + i] = sum;
}

int main() {
  auto in = noise<int>(Count, 1000);
  auto order = noise<unsigned>(Count, Count);
  order[0] = 0;
  int *out = zeros<int>(3 * Count);
  look_back<<<1, Count, Count * sizeof(int)>>>(out, to_device(in), to_device(order));
  auto got = to_host(out, 3 * Count);
  for (int i = 0; i < Count; i++) {
    CHECK(got[i] == (i ? in[i - 1] : -1));
    CHECK(got[Count + i] == in[Count - 1 - order[i]]);
    CHECK(got[2 * Count + i] == (order[i] ? std::accumulate(&in[0], &in[order[i] - 1], -1) : 0));
  }
}
