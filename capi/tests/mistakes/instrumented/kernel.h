// A program that only launches `kernel(zeros, fixed)`.
#include "../twin.h"

#define LAUNCH(...)                                                                                \
  PROGRAM {                                                                                        \
    int *zeros;                                                                                    \
    CHECK(!cudaMalloc(&zeros, 4096) && !cudaMemset(zeros, 0, 4096));                               \
    kernel<<<__VA_ARGS__>>>(zeros, fixed);                                                         \
    CHECK(!cudaDeviceSynchronize() && !cudaFree(zeros));                                           \
  }
