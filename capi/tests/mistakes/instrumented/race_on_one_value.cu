// note: Its value is the same either way
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  if (!fixed || threadIdx.x + blockIdx.x == 0) out[0] = 1; // trips
}

LAUNCH(8, 64)
