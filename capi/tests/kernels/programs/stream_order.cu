// Memory that is freed in a stream serves that stream at once, and no other until its work is done.
#include <cuda_runtime.h>

#include <atomic>
#include <set>
#include <thread>

#include "../common.h"

const size_t SIZE = 1 << 20;

__global__ void add_last(const char *bytes, int *sum) { *sum += bytes[SIZE - 1]; }

int main() {
  cudaStream_t stream, other;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  int *sum = zeros<int>(1);
  char *bytes = zeros<char>(SIZE);
  add_last<<<1, 1>>>(bytes, sum);
  OK(cudaMemset(bytes, 0, SIZE));
  OK(cudaDeviceSynchronize());

  static std::atomic<bool> may_go;
  auto wait = [](void *) {
    while (!may_go) std::this_thread::yield();
  };
  OK(cudaLaunchHostFunc(stream, wait, nullptr));
  std::set<char *> used;
  for (int round = 1; round <= 20; round++) {
    OK(cudaMallocAsync(&bytes, SIZE, stream));
    OK(cudaMemsetAsync(bytes, round, SIZE, stream));
    add_last<<<1, 1, 0, stream>>>(bytes, sum);
    OK(cudaFreeAsync(bytes, stream));
    used.insert(bytes);
  }
  OK(cudaMallocAsync(&bytes, SIZE, other));
  // The checker keeps every block apart.
  CHECK(!used.count(bytes) && used.size() == (getenv("DAVIT_CHECK") ? 20 : 1));
  may_go = true;
  OK(cudaStreamSynchronize(stream));
  CHECK(to_host(sum, 1)[0] == 210);
}
