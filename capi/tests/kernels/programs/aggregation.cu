// A shuffle may be given a value that only its source lane has set.
#include <cuda_runtime.h>

#include <algorithm>

#include "../common.h"

// One lane reserves places for its whole warp.
__global__ void keep_odd(const int *values, int *kept, int *count) {
  const int value = values[blockIdx.x * blockDim.x + threadIdx.x], lane = threadIdx.x % 32;
  const unsigned keepers = __ballot_sync(~0u, value % 2);
  int first;
#pragma clang diagnostic ignored "-Wsometimes-uninitialized"
  if (lane == 0) first = atomicAdd(count, __popc(keepers));
  first = __shfl_sync(~0u, first, 0);
  if (value % 2) kept[first + __popc(keepers & ((1u << lane) - 1))] = value;
}

int main() {
  auto values = noise<int>(1024, 1000);
  int *kept = zeros<int>(values.size()), *count = zeros<int>(1);
  keep_odd<<<4, 256>>>(to_device(values), kept, count);
  auto found = to_host(kept, to_host(count, 1)[0]);
  values.erase(std::remove_if(values.begin(), values.end(), [](int it) { return it % 2 == 0; }),
               values.end());
  std::sort(values.begin(), values.end()), std::sort(found.begin(), found.end());
  CHECK(found == values);
}
