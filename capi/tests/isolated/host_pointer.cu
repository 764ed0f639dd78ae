// A kernel is given the host's pointer in place of the device's.
#include "kernels/common.h"

__global__ void clear(int *values) { values[threadIdx.x] = 0; }

int main() {
  std::vector<int> values(32, 1);
  clear<<<1, 32>>>(values.data());
  EXPECT(cudaErrorIllegalAddress, cudaDeviceSynchronize());
  EXPECT(cudaErrorIllegalAddress, cudaGetLastError());
  OK(cudaSetDevice(1));
  int *copy = to_device(values);
  clear<<<1, 32>>>(copy);
  CHECK(values[0] == 1 && to_host(copy, 32) == std::vector<int>(32));
}
