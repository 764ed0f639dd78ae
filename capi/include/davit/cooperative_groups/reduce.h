// Reductions over a tile.
#pragma once
#include "../cooperative_groups.h"

#ifdef DAVIT_HAS_KERNELS
namespace cooperative_groups {

#define DAVIT_OPERATOR(name, ...)                                                                  \
  template <class T> struct name {                                                                 \
    __device__ T operator()(T a, T b) const { return __VA_ARGS__; }                                \
  };
DAVIT_OPERATOR(plus, a + b)
DAVIT_OPERATOR(less, b < a ? b : a)
DAVIT_OPERATOR(greater, a < b ? b : a)
DAVIT_OPERATOR(bit_and, a & b)
DAVIT_OPERATOR(bit_or, a | b)
DAVIT_OPERATOR(bit_xor, a ^ b)

template <unsigned N, class T, class Operator>
DAVIT_DEVICE T reduce(const thread_block_tile<N> &tile, T value, Operator combine) {
  for (unsigned by = N / 2; by > 0; by /= 2) value = combine(value, tile.shfl_xor(value, by));
  return value;
}

} // namespace cooperative_groups
#endif
