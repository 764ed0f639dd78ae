// Types of 8 bits, for storage.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include "cuda_bf16.h"

// `largest` is the bits of the largest finite value. A type whose NaN is the sign alone has no -0.
template <int digits, int bias, int largest, int nan> struct __davit_fp8 {
  unsigned char __x;
  __davit_fp8() = default;

  // It rounds to the nearest. Unless it saturates, too large a value gives infinity or NaN.
  template <class T> __host__ __device__ explicit __davit_fp8(T value, bool saturates = true) {
    double exact = value, size = __builtin_fmin(__builtin_fabs(exact), 1e6);
    int exponent = (int)(__builtin_bit_cast(uint64_t, size) >> 52) - 1023;
    if (exponent < 1 - bias) exponent = 1 - bias;
    double scale = __builtin_bit_cast(double, (uint64_t)(1023 + digits - exponent) << 52);
    int bits = ((exponent + bias - 1) << digits) + (int)__builtin_rint(size * scale);
    if (bits > largest) bits = largest + !saturates;
    __x = exact != exact                                      ? nan
          : __builtin_signbit(exact) && (bits || nan != 0x80) ? bits | 0x80
                                                              : bits;
  }

  __host__ __device__ operator float() const {
    int bits = __x & 0x7f, exponent = bits >> digits ? bits >> digits : 1;
    if (__x == nan || bits > largest)
      return digits == 2 && bits == 0x7c ? (__x >> 7 ? -INFINITY : INFINITY) : NAN;
    float unit = __builtin_bit_cast(float, (127 + exponent - bias - digits) << 23);
    return (__x >> 7 ? -unit : unit) * (bits - ((exponent - 1) << digits));
  }
};

template <class One, class Word, class Floats> struct __davit_fp8s {
  Word __x;
  __davit_fp8s() = default;
  __host__ __device__ explicit __davit_fp8s(Floats values) : __x(0) {
    for (unsigned i = 0; i < sizeof __x; i++) __x |= (Word)One(values[i]).__x << 8 * i;
  }
  template <class Pair>
  __host__ __device__ __davit_fp8s(Pair low, Pair high)
      : __davit_fp8s(Floats{low.x, low.y, high.x, high.y}) {}
  __host__ __device__ explicit operator Floats() const {
    Floats values;
    for (unsigned i = 0; i < sizeof __x; i++)
      values[i] = __builtin_bit_cast(One, (unsigned char)(__x >> 8 * i));
    return values;
  }
};

#define DAVIT_FP8(prefix, name, ...)                                                               \
  typedef __davit_fp8<__VA_ARGS__> prefix##fp8_##name;                                             \
  typedef __davit_fp8s<prefix##fp8_##name, unsigned short, float2> prefix##fp8x2_##name;           \
  typedef __davit_fp8s<prefix##fp8_##name, unsigned, float4> prefix##fp8x4_##name;
DAVIT_FP8(__nv_, e4m3, 3, 7, 0x7e, 0x7f)
DAVIT_FP8(__nv_, e5m2, 2, 15, 0x7b, 0x7f)
DAVIT_FP8(__hip_, e4m3, 3, 7, 0x7e, 0x7f)
DAVIT_FP8(__hip_, e5m2, 2, 15, 0x7b, 0x7f)
DAVIT_FP8(__hip_, e4m3_fnuz, 3, 8, 0x7f, 0x80)
DAVIT_FP8(__hip_, e5m2_fnuz, 2, 16, 0x7f, 0x80)

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
typedef enum { __NV_NOSAT, __NV_SATFINITE } __nv_saturation_t;
typedef enum { __NV_E4M3, __NV_E5M2 } __nv_fp8_interpretation_t;

DAVIT_ANYWHERE unsigned char __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturation,
                                                    __nv_fp8_interpretation_t type) {
  return type == __NV_E4M3 ? __nv_fp8_e4m3(x, saturation).__x : __nv_fp8_e5m2(x, saturation).__x;
}
#define DAVIT_TO_FP8(name, T, One)                                                                 \
  DAVIT_GIVES(unsigned char, __nv_cvt_##name##_to_fp8,                                             \
              (T x, __nv_saturation_t saturation, __nv_fp8_interpretation_t type),                 \
              __nv_cvt_double_to_fp8((One)x, saturation, type))
#define DAVIT_TO_FP8X2(name, T, Pair)                                                              \
  DAVIT_GIVES(unsigned short, __nv_cvt_##name##2_to_fp8x2,                                         \
              (T x, __nv_saturation_t saturation, __nv_fp8_interpretation_t type),                 \
              __nv_cvt_double_to_fp8(Pair(x).x, saturation, type) |                                \
                  __nv_cvt_double_to_fp8(Pair(x).y, saturation, type) << 8)
DAVIT_TO_FP8(float, float, float)
DAVIT_TO_FP8(halfraw, __half_raw, __half)
DAVIT_TO_FP8(bfloat16raw, __nv_bfloat16_raw, __nv_bfloat16)
DAVIT_TO_FP8X2(float, float2, float2)
DAVIT_TO_FP8X2(double, double2, double2)
DAVIT_TO_FP8X2(halfraw, __half2_raw, __half2)
DAVIT_TO_FP8X2(bfloat16raw, __nv_bfloat162_raw, __nv_bfloat162)

DAVIT_ANYWHERE __half_raw __nv_cvt_fp8_to_halfraw(unsigned char x, __nv_fp8_interpretation_t type) {
  return (__half_raw)__half(type == __NV_E4M3 ? (float)__builtin_bit_cast(__nv_fp8_e4m3, x)
                                              : (float)__builtin_bit_cast(__nv_fp8_e5m2, x));
}
DAVIT_GIVES(__half2_raw, __nv_cvt_fp8x2_to_halfraw2,
            (unsigned short x, __nv_fp8_interpretation_t type),
            {__nv_cvt_fp8_to_halfraw(x, type).x, __nv_cvt_fp8_to_halfraw(x >> 8, type).x})
