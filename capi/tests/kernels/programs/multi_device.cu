// An array that visits every device, each of which has its own copy of a variable.
#include <cuda_runtime.h>

#include "../common.h"

__constant__ int step;

__global__ void advance(int *values) { values[blockIdx.x * blockDim.x + threadIdx.x] += step; }

int main() {
  const int n = 4096;
  int count, total = 0;
  OK(cudaGetDeviceCount(&count));
  std::vector<int *> parts(count);
  auto values = noise<int>(n, 1000);
  for (int device = 0; device < count; device++) {
    int own = 10 << device;
    OK(cudaSetDevice(device));
    OK(cudaMemcpyToSymbol(step, &own, sizeof own));
    parts[device] = device ? zeros<int>(n) : to_device(values);
    total += own;
  }
  for (int device = 0; device < count; device++) {
    OK(cudaSetDevice(device));
    if (device) OK(cudaMemcpyPeer(parts[device], device, parts[device - 1], device - 1, n * 4));
    advance<<<n / 128, 128>>>(parts[device]);
    cudaPointerAttributes found;
    OK(cudaPointerGetAttributes(&found, parts[device] + 9));
    CHECK(found.type == cudaMemoryTypeDevice && found.device == device);
  }
  for (int &value : values) value += total;
  CHECK(to_host(parts.back(), n) == values);
  for (int *part : parts) OK(cudaFree(part));
  printf("%d devices\n", count);
}
