// The DPX functions: maxima and minima that are fused with a sum, a comparison or a bound of zero.
#pragma once

template <bool is_max, class Part> DAVIT_ANYWHERE bool __davit_wins(Part a, Part b) {
  return is_max ? a >= b : a <= b;
}

// For each part of the words, the extreme of x + y, z and w. With `relu` it is at least zero.
template <class Part, bool is_max, bool relu>
DAVIT_ANYWHERE unsigned __davit_extreme(unsigned x, unsigned y, unsigned z, unsigned w) {
  constexpr int bits = 8 * sizeof(Part);
  unsigned result = 0;
#pragma unroll
  for (int shift = 0; shift < 32; shift += bits) {
    Part best = (x >> shift) + (y >> shift), second = z >> shift, third = w >> shift;
    best = __davit_wins<is_max>(best, second) ? best : second;
    best = __davit_wins<is_max>(best, third) ? best : third;
    result |= (relu && best <= 0 ? 0 : best & ~0u >> (32 - bits)) << shift;
  }
  return result;
}

#define DAVIT_FUSED(way, is_max, type, T, Part, relu)                                              \
  DAVIT_GIVES(T, __vi##way##3_##type, (T a, T b, T c),                                             \
              __davit_extreme<Part, is_max, relu>(a, 0, b, c))                                     \
  DAVIT_GIVES(T, __viadd##way##_##type, (T a, T b, T c),                                           \
              __davit_extreme<Part, is_max, relu>(a, b, c, c))
#define DAVIT_SIGNED(way, is_max, type, T, Part)                                                   \
  DAVIT_FUSED(way, is_max, type, T, Part, false)                                                   \
  DAVIT_FUSED(way, is_max, type##_relu, T, Part, true)                                             \
  DAVIT_GIVES(T, __vi##way##_##type##_relu, (T a, T b),                                            \
              __davit_extreme<Part, is_max, true>(a, 0, b, b))
#define DAVIT_COMPARED(way, is_max, letter, sign)                                                  \
  DAVIT_GIVES(sign, __vib##way##_##letter##32, (sign a, sign b, bool *is_first),                   \
              (*is_first = __davit_wins<is_max>(a, b)) ? a : b)                                    \
  DAVIT_GIVES(unsigned, __vib##way##_##letter##16x2,                                               \
              (unsigned a, unsigned b, bool *high, bool *low),                                     \
              *high = __davit_wins<is_max, sign short>(a >> 16, b >> 16),                          \
              *low = __davit_wins<is_max, sign short>(a, b),                                       \
              __davit_extreme<sign short, is_max, false>(a, 0, b, b))
#define DAVIT_EXTREMA(way, is_max)                                                                 \
  DAVIT_SIGNED(way, is_max, s32, int, int)                                                         \
  DAVIT_SIGNED(way, is_max, s16x2, unsigned, short)                                                \
  DAVIT_FUSED(way, is_max, u32, unsigned, unsigned, false)                                         \
  DAVIT_FUSED(way, is_max, u16x2, unsigned, unsigned short, false)                                 \
  DAVIT_COMPARED(way, is_max, s, signed)                                                           \
  DAVIT_COMPARED(way, is_max, u, unsigned)
DAVIT_EXTREMA(max, true)
DAVIT_EXTREMA(min, false)
