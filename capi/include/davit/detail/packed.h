// Operations on the two halves or the four bytes of a word.
#pragma once

// Applies `function` to each pair of parts, as ints. The result's parts are what it gives, or else
// their sum.
template <class Part, bool sums, class Function>
DAVIT_DEVICE unsigned __davit_parts(unsigned x, unsigned y, Function function) {
  constexpr int bits = 8 * sizeof(Part);
  unsigned result = 0;
#pragma unroll
  for (int shift = 0; shift < 32; shift += bits) {
    unsigned part = function((Part)(x >> shift), (Part)(y >> shift));
    result += sums ? part : (part & ((1u << bits) - 1)) << shift;
  }
  return result;
}

template <class Part> DAVIT_DEVICE int __davit_clamp(int value) {
  constexpr int values = 1 << 8 * sizeof(Part), least = (Part)-1 < 0 ? -values / 2 : 0;
  return value < least ? least : value >= least + values ? least + values - 1 : value;
}

#define DAVIT_PACKED_AS(name, Part, sums, second, parameters, ...)                                 \
  DAVIT_DEVICE unsigned name parameters {                                                          \
    typedef Part T;                                                                                \
    return __davit_parts<T, sums>(x, second, [](int a, int b) -> int { return __VA_ARGS__; });     \
  }
#define DAVIT_PACKED_SIZES(name, sign, ...)                                                        \
  DAVIT_PACKED_AS(__v##name##2, sign short, __VA_ARGS__)                                           \
  DAVIT_PACKED_AS(__v##name##4, sign char, __VA_ARGS__)
#define DAVIT_PACKED_1(name, ...)                                                                  \
  DAVIT_PACKED_SIZES(name, signed, false, 0, (unsigned x), __VA_ARGS__)
#define DAVIT_PACKED_2(name, sign, ...)                                                            \
  DAVIT_PACKED_SIZES(name, sign, false, y, (unsigned x, unsigned y), __VA_ARGS__)
#define DAVIT_PACKED_SIGNS(name, ...)                                                              \
  DAVIT_PACKED_2(name##s, signed, __VA_ARGS__) DAVIT_PACKED_2(name##u, unsigned, __VA_ARGS__)

DAVIT_PACKED_1(abs, a < 0 ? -a : a)
DAVIT_PACKED_1(absss, __davit_clamp<T>(a < 0 ? -a : a))
DAVIT_PACKED_1(neg, -a)
DAVIT_PACKED_1(negss, __davit_clamp<T>(-a))
DAVIT_PACKED_2(add, signed, a + b)
DAVIT_PACKED_2(sub, signed, a - b)
DAVIT_PACKED_2(addss, signed, __davit_clamp<T>(a + b))
DAVIT_PACKED_2(addus, unsigned, __davit_clamp<T>(a + b))
DAVIT_PACKED_2(subss, signed, __davit_clamp<T>(a - b))
DAVIT_PACKED_2(subus, unsigned, __davit_clamp<T>(a - b))
DAVIT_PACKED_2(haddu, unsigned, (a + b) >> 1)
DAVIT_PACKED_2(cmpeq, signed, -(a == b))
DAVIT_PACKED_2(cmpne, signed, -(a != b))
DAVIT_PACKED_2(seteq, signed, a == b)
DAVIT_PACKED_2(setne, signed, a != b)
DAVIT_PACKED_SIGNS(avg, (a + b + (a + b >= 0)) >> 1)
DAVIT_PACKED_SIGNS(absdiff, a < b ? b - a : a - b)
DAVIT_PACKED_SIGNS(max, a < b ? b : a)
DAVIT_PACKED_SIGNS(min, a < b ? a : b)
#define DAVIT_PACKED_ORDER(name, sign)                                                             \
  DAVIT_PACKED_SIGNS(cmp##name, -(a sign b)) DAVIT_PACKED_SIGNS(set##name, a sign b)
DAVIT_PACKED_ORDER(lt, <)
DAVIT_PACKED_ORDER(le, <=)
DAVIT_PACKED_ORDER(gt, >)
DAVIT_PACKED_ORDER(ge, >=)
DAVIT_PACKED_SIZES(sads, signed, true, y, (unsigned x, unsigned y), a < b ? b - a : a - b)
DAVIT_PACKED_SIZES(sadu, unsigned, true, y, (unsigned x, unsigned y), a < b ? b - a : a - b)

#define DAVIT_DOT_PRODUCTS(T, sign, Bytes, Halves)                                                 \
  DAVIT_IS(T, __dp4a, (T x, T y, T z),                                                             \
           z + __davit_parts<sign char, true>(x, y, [](int a, int b) { return a * b; }))           \
  DAVIT_IS(T, __dp2a_lo, (T x, T y, T z),                                                          \
           z + (sign short)x * (sign char)y + (sign short)(x >> 16) * (sign char)(y >> 8))         \
  DAVIT_IS(T, __dp2a_hi, (T x, T y, T z), __dp2a_lo(x, y >> 16, z))                                \
  DAVIT_IS(T, __dp4a, (Bytes x, Bytes y, T z),                                                     \
           __dp4a(__builtin_bit_cast(T, x), __builtin_bit_cast(T, y), z))                          \
  DAVIT_IS(T, __dp2a_lo, (Halves x, Bytes y, T z),                                                 \
           __dp2a_lo(__builtin_bit_cast(T, x), __builtin_bit_cast(T, y), z))                       \
  DAVIT_IS(T, __dp2a_hi, (Halves x, Bytes y, T z),                                                 \
           __dp2a_hi(__builtin_bit_cast(T, x), __builtin_bit_cast(T, y), z))
DAVIT_DOT_PRODUCTS(int, signed, char4, short2)
DAVIT_DOT_PRODUCTS(unsigned, unsigned, uchar4, ushort2)
