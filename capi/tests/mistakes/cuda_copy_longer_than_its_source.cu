// finding: a copy reads 400 bytes past the end of its allocation on the host
#include "twin.h"

PROGRAM {
  float *host = new float[N]();
  double *device;
  CHECK(!cudaMalloc(&device, N * sizeof *device));
  CHECK(!cudaMemcpy(device, host, N * (fixed ? 4 : 8), cudaMemcpyHostToDevice)); // trips
  CHECK(!cudaFree(device));
}
