#include "shared.cuh"

// A name that NVIDIA leaves free.
typedef unsigned char uint8;

__global__ void greet(uint8 number) { printf("%s %d %.1f\n", "hello", number, 2.5f); }

extern "C" int first(void) {
  greet<<<1, 1>>>(7);
  return count_up(1);
}
