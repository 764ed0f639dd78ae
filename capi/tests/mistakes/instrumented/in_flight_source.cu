// finding: the host writes memory without having waited for an asynchronous copy from it
#include "../twin.h"

PROGRAM {
  int *pinned, *device, *pageable = numbers(N);
  cudaStream_t stream;
  cudaEvent_t sent;
  CHECK(!cudaMallocHost(&pinned, 4 * N) && !cudaMalloc(&device, 4 * N));
  CHECK(!cudaStreamCreate(&stream) && !cudaEventCreate(&sent));
  // Pageable memory is free again when the call returns.
  CHECK(!cudaMemcpyAsync(device, pageable, 4 * N, cudaMemcpyHostToDevice, stream));
  *(volatile int *)pageable = 1;
  for (int step = 0; step < 2; step++) {
    if (fixed) CHECK(!cudaEventSynchronize(sent));
    pinned[3] = step; // trips
    CHECK(!cudaMemcpyAsync(device, pinned, 4 * N, cudaMemcpyHostToDevice, stream)); // mapped
    CHECK(!cudaEventRecord(sent, stream) && *(volatile int *)&pinned[3] == step);
  }
  CHECK(!cudaFree(device) && !cudaFreeHost(pinned));
}
