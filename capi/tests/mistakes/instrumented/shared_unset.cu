// finding: of block 1 reads a word of the shared 'count', which no thread has set
#include "kernel.h"

// What the first block has left does not count.
__global__ void kernel(int *out, int fixed) {
  __shared__ int count;
  if (threadIdx.x == 0 && (fixed || blockIdx.x == 0)) count = 0;
  __syncthreads();
  out[32 * blockIdx.x + threadIdx.x] = atomicAdd(&count, 1); // trips
}

LAUNCH(2, 32)
