// Chunks that go in, are worked on and come out on several streams, joined by events.
#include <cuda_runtime.h>

#include <atomic>

#include "../common.h"

const int Streams = 4, Chunks = 16, Chunk = 1 << 14;

__global__ void square(int *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] *= values[i];
}

__global__ void total(const int *values, unsigned long long *sum) {
  atomicAdd(sum, values[blockIdx.x * blockDim.x + threadIdx.x]);
}

std::atomic<int> arrived;

int main() {
  int *host, *device = zeros<int>(Chunks * Chunk);
  unsigned long long *sum = zeros<unsigned long long>(1), wanted = 0;
  OK(cudaMallocHost(&host, Chunks * Chunk * sizeof(int)));
  for (int i = 0; i < Chunks * Chunk; i++) host[i] = i % 1000, wanted += host[i] * host[i];
  cudaStream_t streams[Streams], last;
  for (auto &stream : streams) OK(cudaStreamCreate(&stream));
  OK(cudaStreamCreateWithFlags(&last, cudaStreamNonBlocking));
  cudaEvent_t done;
  OK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  for (int chunk = 0; chunk < Chunks; chunk++) {
    cudaStream_t stream = streams[chunk % Streams];
    int *there = device + chunk * Chunk, *here = host + chunk * Chunk;
    OK(cudaMemcpyAsync(there, here, Chunk * sizeof(int), cudaMemcpyHostToDevice, stream));
    square<<<Chunk / 256, 256, 0, stream>>>(there);
    OK(cudaMemcpyAsync(here, there, Chunk * sizeof(int), cudaMemcpyDeviceToHost, stream));
    OK(cudaLaunchHostFunc(
        stream, [](void *here) { arrived += ((int *)here)[Chunk - 1] > 0; }, here));
    OK(cudaEventRecord(done, stream));
    OK(cudaStreamWaitEvent(last, done));
  }
  total<<<Chunks * Chunk / 256, 256, 0, last>>>(device, sum);
  OK(cudaStreamSynchronize(last));
  CHECK(arrived == Chunks && to_host(sum, 1)[0] == wanted);
  for (int i = 0; i < Chunks * Chunk; i++) CHECK(host[i] == (i % 1000) * (i % 1000));
  for (auto stream : streams) OK(cudaStreamDestroy(stream));
  OK(cudaEventDestroy(done));
  OK(cudaFreeHost(host));
}
