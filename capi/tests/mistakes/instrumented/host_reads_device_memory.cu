// finding: the host reads byte 8 of an allocation of 400 bytes by its address on the device
#include "../twin.h"

PROGRAM {
  int *x, copy[N];
  CHECK(!cudaMalloc(&x, sizeof copy)); // mapped
  CHECK(!cudaMemset(x, 0, sizeof copy) && !cudaMemcpy(copy, x, sizeof copy, cudaMemcpyDefault));
  CHECK((fixed ? copy : x)[2] == 0); // trips
  CHECK(!cudaFree(x));
}
