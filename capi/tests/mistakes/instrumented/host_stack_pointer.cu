// finding: writes the host's own memory, which a GPU cannot reach
#include "../twin.h"

__global__ void set(int *result) { *result = 1; } // trips

PROGRAM {
  int result, *device;
  CHECK(!cudaMalloc(&device, 4));
  set<<<1, 1>>>(fixed ? device : &result);
  CHECK(!cudaFree(device));
}
