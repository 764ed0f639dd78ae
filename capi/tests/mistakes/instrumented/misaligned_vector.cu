// finding: has to be aligned to 8 bytes, at an address that is 4 bytes off
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  ((int2 *)(out + 1 + fixed))[threadIdx.x] = make_int2(1, 2); // trips
}

LAUNCH(1, 32)
