// finding: with the mask 0xffff, which leaves out its own lane
#include "kernel.h"

__global__ void kernel(int *out, int fixed) {
  out[threadIdx.x] = __shfl_sync(fixed ? ~0u : 0xffff, threadIdx.x, 0); // trips
}

LAUNCH(1, 32)
