// Plain C that uses both prefixes of the API, and kernels from other files.
#include <cuda_runtime.h>
#include <hip/hip_runtime.h>

#include "check.h"

int first(void), second(void);

int main(void) {
  void *memory;
  float4 vector = make_float4(1, 2, 3, 4);
  CHECK(cudaMalloc(&memory, sizeof vector) == cudaSuccess);
  CHECK(hipMemcpy(memory, &vector, sizeof vector, hipMemcpyHostToDevice) == hipSuccess);
  CHECK(hipFree(memory) == hipSuccess && cudaFree(memory) == cudaErrorInvalidValue);
  CHECK(hipGetLastError() == hipErrorInvalidValue);
  CHECK(first() == 101 && second() == 110 && first() == 102);
}
