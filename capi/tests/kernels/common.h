// What the kernel tests share. The test driver makes a HIP program of each by changing its
// prefixes.
#pragma once
#include <cmath>
#include <numeric>
#include <vector>

#include "check.h"

#define EXPECT(wanted, call)                                                                       \
  do {                                                                                             \
    cudaError_t got = (call);                                                                      \
    if (got != (wanted)) {                                                                         \
      fprintf(stderr, "%s:%d: %s gave %s\n", __FILE__, __LINE__, #call, cudaGetErrorName(got));    \
      _Exit(99);                                                                                   \
    }                                                                                              \
  } while (0)
#define OK(call) EXPECT(cudaSuccess, call)

template <class T> T *to_device(const std::vector<T> &values) {
  T *copy;
  OK(cudaMalloc(&copy, values.size() * sizeof(T)));
  OK(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

template <class T> T *zeros(size_t count) { return to_device(std::vector<T>(count)); }

// Also checks the last launch.
template <class T> std::vector<T> to_host(const T *from, size_t count) {
  std::vector<T> values(count);
  OK(cudaGetLastError());
  OK(cudaMemcpy(values.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

// Whole numbers below `limit`, so that sums are exact in any order.
template <class T> std::vector<T> noise(size_t count, unsigned limit) {
  static thread_local unsigned state = 1;
  std::vector<T> values(count);
  for (T &value : values) value = T(((state = state * 1664525 + 1013904223) >> 8) % limit);
  return values;
}

inline unsigned blocks_for(size_t count, unsigned each) { return (count + each - 1) / each; }
