// What the 32 lanes of a warp do together.
#pragma once

template <class T> DAVIT_DEVICE T __davit_fetch(unsigned mask, T value, unsigned lane) {
  unsigned words[(sizeof value + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof value);
#pragma unroll
  for (unsigned &word : words) word = __davit_shuffle(mask, word, lane);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

// A lane that would read past its group of `width` keeps its own value.
#define DAVIT_SHUFFLE(name, Step, source, is_inside)                                               \
  template <class T>                                                                               \
  DAVIT_DEVICE T name##_sync(unsigned mask, T value, Step step, int width = 32) {                  \
    unsigned own = __lane_id(), first = own & -width, from = (source);                             \
    return __davit_fetch(mask, value, is_inside ? from : own);                                     \
  }                                                                                                \
  template <class T> DAVIT_DEVICE T name(T value, Step step, int width = 32) {                     \
    return name##_sync(__activemask(), value, step, width);                                        \
  }
DAVIT_SHUFFLE(__shfl, int, first | (step & (width - 1)), true)
DAVIT_SHUFFLE(__shfl_up, unsigned, own - step % 32, own - first >= step % 32)
DAVIT_SHUFFLE(__shfl_down, unsigned, own + step % 32, from < first + width)
DAVIT_SHUFFLE(__shfl_xor, int, own ^ (step & 31), from < first + width)

DAVIT_DEVICE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
DAVIT_DEVICE int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
DAVIT_DEVICE int __uni_sync(unsigned mask, int vote) {
  return __all_sync(mask, vote) | __all_sync(mask, !vote);
}
DAVIT_DEVICE unsigned __ballot(int vote) { return __ballot_sync(__activemask(), vote); }
DAVIT_DEVICE int __any(int vote) { return __any_sync(__activemask(), vote); }
DAVIT_DEVICE int __all(int vote) { return __all_sync(__activemask(), vote); }

template <class T> DAVIT_DEVICE unsigned __match_any_sync(unsigned mask, T value) {
  static_assert(sizeof value <= 8, "lanes compare at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return __davit_match(mask, bits);
}
template <class T> DAVIT_DEVICE unsigned __match_all_sync(unsigned mask, T value, int *are_same) {
  unsigned same = __match_any_sync(mask, value);
  *are_same = same == __ballot_sync(mask, 1);
  return *are_same ? mask : 0;
}

#if defined(DAVIT_ON_GPU) && __CUDA_ARCH__ >= 800
#define DAVIT_REDUCE(name, T, instruction, combined)                                               \
  DAVIT_DEVICE T __reduce_##name##_sync(unsigned mask, T value) {                                  \
    return __nvvm_redux_sync_##instruction(value, mask);                                           \
  }
#else
#define DAVIT_REDUCE(name, T, instruction, combined)                                               \
  DAVIT_DEVICE T __reduce_##name##_sync(unsigned mask, T value) {                                  \
    unsigned lanes = __ballot_sync(mask, 1);                                                       \
    T a = __shfl_sync(mask, value, __builtin_ctz(lanes));                                          \
    while (lanes &= lanes - 1) {                                                                   \
      T b = __shfl_sync(mask, value, __builtin_ctz(lanes));                                        \
      a = (combined);                                                                              \
    }                                                                                              \
    return a;                                                                                      \
  }
#endif
DAVIT_REDUCE(add, int, add, (unsigned)a + b)
DAVIT_REDUCE(add, unsigned, add, a + b)
DAVIT_REDUCE(min, int, min, a < b ? a : b)
DAVIT_REDUCE(min, unsigned, umin, a < b ? a : b)
DAVIT_REDUCE(max, int, max, a < b ? b : a)
DAVIT_REDUCE(max, unsigned, umax, a < b ? b : a)
DAVIT_REDUCE(and, unsigned, and, a &b)
DAVIT_REDUCE(or, unsigned, or, a | b)
DAVIT_REDUCE(xor, unsigned, xor, a ^ b)
