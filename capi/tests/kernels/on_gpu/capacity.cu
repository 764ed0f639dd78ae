// The program can have all that the driver could allocate, and libraries can once it is freed.
#include <cuda_runtime.h>

#include "../../cuda/driver.h"
#include "../common.h"

__global__ void touch(char *byte) { *byte = 7; }

size_t left_by_driver() {
  size_t left, total;
  DRIVER(cuMemGetInfo_v2, &left, &total);
  return left;
}

int main() {
  const size_t MIB = 1 << 20;
  char *small = zeros<char>(1), *parts[7];
  touch<<<1, 1>>>(small);
  OK(cudaDeviceSynchronize());
  const size_t left = left_by_driver(), most = left - 64 * MIB;
  for (size_t count : {1, 7}) {
    for (size_t i = 0; i < count; i++) OK(cudaMalloc(parts + i, most / count));
    char *last = parts[count - 1] + most / count - 1;
    touch<<<1, 1>>>(last);
    CHECK(to_host(last, 1)[0] == 7);
    for (size_t i = 0; i < count; i++) OK(cudaFree(parts[i]));
    CHECK(left_by_driver() + 1280 * MIB >= left);
  }

  size_t pitch;
  OK(cudaMallocPitch(parts, &pitch, 1000, 2048));
  OK(cudaMemset(parts[0], 1, pitch * 2048));
  OK(cudaMemset2D(parts[0], pitch, 2, 999, 2048));
  auto bytes = to_host(parts[0], pitch * 2048);
  for (size_t i = 0; i < bytes.size(); i++) CHECK(bytes[i] == (i % pitch < 999 ? 2 : 1));

  OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync | cudaDeviceMapHost));
  OK(cudaMallocManaged(parts, 4 * MIB));
  OK(cudaMemPrefetchAsync(parts[0], 4 * MIB, 0));
  touch<<<1, 1>>>(parts[0]);
  OK(cudaMemPrefetchAsync(parts[0], 4 * MIB, cudaCpuDeviceId));
  OK(cudaDeviceSynchronize());
  CHECK(*parts[0] == 7);
}
