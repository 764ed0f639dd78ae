// What CUDA's runtime calls cost, in nanoseconds each. It builds with `davit cc` and with nvcc.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void count(long *total) { ++*total; }

long *total, expected;

void launch(cudaStream_t stream) { count<<<1, 1, 0, stream>>>(total), expected++; }

// The best of several batches, each with the wait at its end.
template <class Call> void report(const char *name, Call call) {
  const int BATCH = 500;
  double best = 1e18;
  for (int round = 0; round < 7; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < BATCH; i++) call();
    if (cudaDeviceSynchronize() || cudaGetLastError()) exit(1);
    std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::min(best, time.count() / BATCH);
  }
  printf("%-32s%10.0f\n", name, best);
}

int main() {
  cudaStream_t stream;
  cudaEvent_t event;
  long seen = 0;
  void *block;
  if (cudaMalloc(&total, sizeof *total) || cudaMemset(total, 0, sizeof *total)) return 1;
  if (cudaStreamCreate(&stream) || cudaEventCreate(&event)) return 1;
  report("launch, legacy stream", [&] { launch(0); });
  report("launch, created stream", [&] { launch(stream); });
  report("launch, thread's stream", [&] { launch(cudaStreamPerThread); });
  report("launch and wait", [&] { launch(stream), cudaStreamSynchronize(stream); });
  report("launch and record", [&] { launch(stream), cudaEventRecord(event, stream); });
  report("launch and copy back", [&] {
    launch(0), cudaMemcpy(&seen, total, sizeof seen, cudaMemcpyDeviceToHost);
  });
  report("allocate and free 16 MiB", [&] { cudaMalloc(&block, 16 << 20), cudaFree(block); });
  report("the same in order, with a launch", [&] {
    cudaMallocAsync(&block, 16 << 20, stream), launch(stream), cudaFreeAsync(block, stream);
  });
  return cudaMemcpy(&seen, total, sizeof seen, cudaMemcpyDeviceToHost) || seen != expected;
}
