// The host's half is compiled as HIP proper, which never says that its registration is complete.
#include <hip/hip_runtime.h>

#include "check.h"

extern "C" {
__device__ int total = 1;
__global__ void add(int value) { atomicAdd(&total, value); }
}

int main() {
  int got = 0;
  add<<<2, 3>>>(10);
  CHECK(hipMemcpyFromSymbol(&got, HIP_SYMBOL(total), sizeof got) == hipSuccess && got == 61);
}
