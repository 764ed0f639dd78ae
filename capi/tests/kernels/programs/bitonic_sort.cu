// A sorting network in one block of the largest size.
#include <cuda_runtime.h>

#include <algorithm>

#include "../common.h"

const int N = 1024;

__global__ void __launch_bounds__(N) sort(int *values) {
  __shared__ int cells[N];
  unsigned t = threadIdx.x;
  cells[t] = values[blockIdx.x * N + t];
  for (unsigned size = 2; size <= N; size *= 2)
    for (unsigned stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      unsigned other = t ^ stride;
      if (other < t) continue;
      int own = cells[t];
      if ((own > cells[other]) == !(t & size)) cells[t] = cells[other], cells[other] = own;
    }
  __syncthreads();
  values[blockIdx.x * N + t] = cells[t];
}

int main() {
  auto values = noise<int>(4 * N, 100000);
  int *sorted = to_device(values);
  sort<<<4, N>>>(sorted);
  for (int i = 0; i < 4 * N; i += N) std::sort(&values[i], &values[i] + N);
  CHECK(to_host(sorted, 4 * N) == values);
}
