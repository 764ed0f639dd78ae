// cuBLAS works on the program's memory and in its streams. The status is 77 where there is none.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include "../common.h"

__global__ void fill(float *values, float value) {
  values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void halve(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] /= 2; }

void *library;

template <class... Args> void cublas(const char *name, Args... args) {
  auto call = (int (*)(Args...))dlsym(library, name);
  CHECK(call && call(args...) == 0);
}

int main() {
  for (auto name : {"libcublas.so.13", "libcublas.so.12"})
    if (!library) library = dlopen(name, RTLD_NOW);
  if (!library) return 77;
  const int n = 4096, blocks = n * n / 256;
  const float one = 1, zero = 0;
  float *a = zeros<float>(n * n), *c = zeros<float>(n * n), *pinned, value = 0;
  OK(cudaMallocHost(&pinned, sizeof *pinned));
  void *handle;
  cudaStream_t own;
  cublas("cublasCreate_v2", &handle);
  OK(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  for (auto stream : {cudaStream_t(), own, cudaStreamPerThread, own}) {
    cublas("cublasSetStream_v2", handle, stream);
    fill<<<blocks, 256, 0, stream>>>(a, ++value);
    cublas("cublasSgemm_v2", handle, 0, 0, n, n, n, &one, a, n, a, n, &zero, c, n);
    halve<<<blocks, 256, 0, stream>>>(c);
    OK(cudaMemcpyAsync(pinned, c + n * n - 1, sizeof *c, cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK(*pinned == n * value * value / 2);
  }
  cublas("cublasDestroy_v2", handle);
}
