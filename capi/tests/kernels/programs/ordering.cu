// Which streams wait for which.
#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "../common.h"

int *cells;

// Holds a stream up until it goes out of scope.
struct Gate {
  std::atomic<bool> is_open{false};
  cudaStream_t stream;
  explicit Gate(cudaStream_t stream) : stream(stream) {
    auto wait = [](void *is_open) {
      while (!*(std::atomic<bool> *)is_open) std::this_thread::yield();
    };
    OK(cudaLaunchHostFunc(stream, wait, &is_open));
  }
  ~Gate() {
    is_open = true;
    OK(cudaStreamSynchronize(stream));
  }
};

__global__ void set(volatile int *cell, int value) { *cell = value; }
__global__ void await(volatile int *cell) {
  while (!*cell) {
  }
}

void check(cudaStream_t first, cudaStream_t second, bool waits) {
  cells[0] = 0;
  {
    Gate gate(first);
    set<<<1, 1, 0, second>>>(cells, 1);
    if (waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      EXPECT(cudaErrorNotReady, cudaStreamQuery(second));
    } else {
      OK(cudaStreamSynchronize(second));
    }
    CHECK(cells[0] == !waits);
  }
  OK(cudaStreamSynchronize(second));
  CHECK(cells[0] == 1);
}

int main() {
  cudaStream_t blocking, other, free_running, own = cudaStreamPerThread;
  OK(cudaHostAlloc(&cells, 8, cudaHostAllocMapped));
  OK(cudaStreamCreate(&blocking));
  OK(cudaStreamCreate(&other));
  OK(cudaStreamCreateWithFlags(&free_running, cudaStreamNonBlocking));
  // Loading a kernel may wait for the device.
  set<<<1, 1>>>(cells, 1);
  await<<<1, 1>>>(cells);
  OK(cudaDeviceSynchronize());

  for (cudaStream_t stream : {blocking, own, cudaStreamLegacy}) {
    check(0, stream, true);
    check(stream, 0, true);
    check(stream, free_running, false);
    check(free_running, stream, false);
  }
  check(blocking, other, false);
  check(own, blocking, false);
  // Not being ready is no error.
  OK(cudaGetLastError());

  // Kernels in two streams run at the same time.
  cells[1] = 0;
  await<<<1, 1, 0, blocking>>>(cells + 1);
  set<<<1, 1, 0, other>>>(cells + 1, 1);
  OK(cudaDeviceSynchronize());

  // Pageable memory may be reused at once, though its copy has not begun.
  int *device = zeros<int>(1), value = 7;
  cudaEvent_t copied;
  OK(cudaEventCreate(&copied));
  {
    Gate gate(blocking);
    OK(cudaMemcpyAsync(device, &value, sizeof value, cudaMemcpyHostToDevice, blocking));
    value = 8;
    OK(cudaEventRecord(copied, blocking));
    EXPECT(cudaErrorNotReady, cudaEventQuery(copied));
  }
  CHECK(to_host(device, 1)[0] == 7);
}
