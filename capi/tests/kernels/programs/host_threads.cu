// 64 host threads, each with its own device, stream and last error.
#include <cuda_runtime.h>

#include <thread>

#include "../common.h"

__global__ void reverse(int *values, int add) {
  __shared__ int cells[128];
  cells[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = cells[127 - threadIdx.x] + add;
}

void work(int number, int devices) {
  cudaStream_t kinds[] = {0, cudaStreamPerThread, 0, 0};
  OK(cudaSetDevice(number % devices));
  OK(cudaStreamCreate(&kinds[2]));
  OK(cudaStreamCreateWithFlags(&kinds[3], cudaStreamNonBlocking));
  for (int round = 0; round < 12; round++) {
    cudaStream_t stream = kinds[(number + round) % 4];
    std::vector<int> in = noise<int>(128, 1000), out(128);
    int *values, device;
    OK(cudaMalloc(&values, 512));
    OK(cudaMemcpyAsync(values, in.data(), 512, cudaMemcpyDefault, stream));
    for (int turn = 0; turn < 3; turn++) reverse<<<1, 128, 0, stream>>>(values, number);
    if (number % 2) reverse<<<0, 128, 0, stream>>>(values, number);
    OK(cudaMemcpyAsync(out.data(), values, 512, cudaMemcpyDefault, stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(number % 2 ? cudaErrorInvalidConfiguration : cudaSuccess, cudaGetLastError());
    for (int i = 0; i < 128; i++) CHECK(out[i] == in[127 - i] + 3 * number);
    OK(cudaGetDevice(&device));
    CHECK(device == number % devices);
    OK(cudaFree(values));
  }
}

int main() {
  int devices;
  OK(cudaGetDeviceCount(&devices));
  std::vector<std::thread> threads;
  for (int number = 0; number < 64; number++) threads.emplace_back(work, number, devices);
  for (auto &thread : threads) thread.join();
}
