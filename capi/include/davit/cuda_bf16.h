// The 16-bit type that has a float's range, for C++.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include "cuda_fp16.h"

// Rounds to the nearest, and a tie to the even one.
DAVIT_ANYWHERE unsigned short __davit_bfloat16_bits(float value) {
  unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
// An inexact float is made odd, so that the second rounding sees no false tie.
DAVIT_ANYWHERE unsigned short __davit_bfloat16_bits(double value) {
  float nearest = (float)value;
  unsigned bits =
      __builtin_bit_cast(unsigned, nearest) - (__builtin_fabs(nearest) > __builtin_fabs(value));
  return __davit_bfloat16_bits(__builtin_bit_cast(float, bits | (nearest != value)));
}

#define DAVIT_H __nv_bfloat16
#define DAVIT_H2 __nv_bfloat162
#define DAVIT_NAMED(before, after) before##bfloat16##after
#define DAVIT_WIDEN(bits) __builtin_bit_cast(float, (unsigned)(bits) << 16)
#define DAVIT_NARROWED(value) __davit_bfloat16_bits(value)
#include "detail/narrow_floats.h"

typedef __nv_bfloat16 nv_bfloat16, __hip_bfloat16, hip_bfloat16;
typedef __nv_bfloat162 nv_bfloat162, __hip_bfloat162;
typedef __davit_bfloat16_raw __nv_bfloat16_raw, __hip_bfloat16_raw;
typedef __davit_bfloat162_raw __nv_bfloat162_raw, __hip_bfloat162_raw;
DAVIT_GIVES(__nv_bfloat162, __bfloat162bfloat162, (__nv_bfloat16 a), __nv_bfloat162(a, a))
