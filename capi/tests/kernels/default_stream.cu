// Prints whether one thread's null stream waits for another's.
#include <cuda_runtime.h>

#include <atomic>
#include <thread>

#include "common.h"

std::atomic<bool> is_open;
__global__ void nothing() {}

int main() {
  OK(cudaLaunchHostFunc(
      0,
      [](void *) {
        while (!is_open) std::this_thread::yield();
      },
      nullptr));
  std::thread([] {
    nothing<<<1, 1>>>();
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    OK(cudaStreamSynchronize(0));
#endif
    puts(cudaStreamQuery(0) == cudaErrorNotReady ? "waits" : "does not wait");
  }).join();
  is_open = true;
  OK(cudaDeviceSynchronize());
}
