#include "shared.cuh"

extern "C" int second(void) {
  hipLaunchKernelGGL(bump, dim3(1), dim3(1), 0, 0, 5);
  return count_up(5);
}
