// Each of two files includes this, and so has its own `counter` and `bump`, and the same `store`.
#pragma once
#include "../common.h"

static __device__ int counter;
static __global__ void bump(int by) { counter += by; }
template <class T> __global__ void store(T *to, T value) { *to = value; }

static int count_up(int by) {
  int *stored = zeros<int>(1), value;
  bump<<<1, 1>>>(by);
  store<<<1, 1>>>(stored, 100);
  OK(cudaMemcpyFromSymbol(&value, counter, sizeof value));
  return value + to_host(stored, 1)[0];
}
