// Arithmetic and conversions that round up, down or towards zero.
//
// A CPU rounds to the nearest, finds the sign of the error exactly, and steps to the neighbour if
// need be.
#pragma once

#ifndef DAVIT_ON_GPU
// `excess` has the sign of the exact result less `nearest`. `way` is 1 for up, and 0 for towards
// zero.
template <class T> DAVIT_DEVICE T __davit_direct(T nearest, T excess, int way) {
  typedef typename __davit_format<T>::Bits Bits;
  Bits bits = __builtin_bit_cast(Bits, nearest);
  bool is_negative = bits < 0, is_up = way ? way > 0 : is_negative;
  bool steps = is_up ? excess > 0 : excess < 0;
  return steps ? __builtin_bit_cast(T, bits + (is_up != is_negative ? 1 : -1)) : nearest;
}

// The error of a sum, which is exact.
template <class T> DAVIT_DEVICE T __davit_lost(T x, T y) {
  _Pragma("clang fp contract(off) reassociate(off)") T sum = x + y, part = sum - x;
  return (x - (sum - part)) + (y - part);
}

// A result that has overflowed is too far out, and one from an operand that is not finite is exact.
template <class T> DAVIT_DEVICE T __davit_settle(T nearest, bool is_finite, T excess, int way) {
  return is_finite ? __davit_direct(nearest, __builtin_isinf(nearest) ? -nearest : excess, way)
                   : nearest;
}

// x y - z, with a sign that is right even if it is below the least subnormal number. z is near x y.
template <class T> DAVIT_DEVICE T __davit_residue(T x, T y, T z) {
  const T scale = sizeof(T) == 4 ? 0x1p90 : 0x1p600;
  return fabs(z) * scale < 1 && fabs(x) < scale && fabs(y) < scale
             ? fma(x * sqrt(scale), y * sqrt(scale), -z * scale)
             : fma(x, y, -z);
}

template <class T> DAVIT_DEVICE T __davit_add(T x, T y, int way) {
  // An exact zero is negative when rounding down.
  T sum = way < 0 ? -(-x - y) : x + y;
  return __davit_settle(sum, __builtin_isfinite(x) && __builtin_isfinite(y), __davit_lost(x, y),
                        way);
}
template <class T> DAVIT_DEVICE T __davit_mul(T x, T y, int way) {
  T product = x * y, excess = product == 0 && x != 0 && y != 0 ? copysign((T)1, product)
                                                               : __davit_residue(x, y, product);
  return __davit_settle(product, __builtin_isfinite(x) && __builtin_isfinite(y), excess, way);
}
template <class T> DAVIT_DEVICE T __davit_div(T x, T y, int way) {
  T quotient = x / y, excess = __davit_residue(quotient, y, x) * copysign((T)1, -y);
  return __davit_settle(quotient, __builtin_isfinite(x) && __builtin_isfinite(y) && y != 0, excess,
                        way);
}
template <class T> DAVIT_DEVICE T __davit_sqrt(T x, int way) {
  T root = sqrt(x);
  return __davit_settle(root, __builtin_isfinite(root), -__davit_residue(root, root, x), way);
}
// After Boldo and Muller, "Exact and approximated error of the FMA" (2011).
template <class T> DAVIT_DEVICE T __davit_fma(T x, T y, T z, int way) {
  _Pragma("clang fp contract(off) reassociate(off)") T nearest =
      way < 0 ? -fma(-x, y, -z) : fma(x, y, z);
  // It is scaled so that the product is near 1. Of a far smaller term, only the sign matters.
  int first, second, third;
  double a = frexp((double)x, &first), b = frexp((double)y, &second), c = frexp((double)z, &third);
  int gap = third - first - second;
  double high = a * b, low = fma(a, b, -high), term = ldexp(c, gap < -400 ? -400 : gap),
         tail = term + low;
  double excess = (high + tail - ldexp((double)nearest, -first - second)) +
                  __davit_lost(high, tail) + __davit_lost(term, low);
  if (high == 0 || (gap > 400 && z != 0)) excess = high;
  bool is_finite = __builtin_isfinite(x) && __builtin_isfinite(y) && __builtin_isfinite(z);
  return __davit_settle(nearest, is_finite, (T)((excess > 0) - (excess < 0)), way);
}
template <class T, class From> DAVIT_DEVICE T __davit_convert(From x, int way) {
  T nearest = (T)x;
  // The largest integers round to one past their type.
  bool is_past = (From)0.5 == 0 &&
                 nearest >= ((From)-1 < 0 ? (T)0.5 : 1) * (sizeof x == 4 ? (T)0x1p32 : (T)0x1p64);
  return __davit_direct(nearest, is_past ? -1 : (T)((x > (From)nearest) - (x < (From)nearest)),
                        way);
}
#endif

#define DAVIT_DIRECTION(T, name, suffix, direction, parameters, arguments, formula)                \
  DAVIT_LIBRARY(T, __##name##suffix, name##suffix, parameters, arguments,                          \
                [&](int way) { return formula; }(direction))
#define DAVIT_DIRECTIONS(T, name, ...)                                                             \
  DAVIT_DIRECTION(T, name, _rz, 0, __VA_ARGS__)                                                    \
  DAVIT_DIRECTION(T, name, _ru, 1, __VA_ARGS__) DAVIT_DIRECTION(T, name, _rd, -1, __VA_ARGS__)
#define DAVIT_CONVERSION(T, name, From)                                                            \
  DAVIT_DIRECTIONS(T, name##2##T, (From x), (x), __davit_convert<T>(x, way))
#define DAVIT_DIRECTED_OPERATIONS(T, letter, fused)                                                \
  DAVIT_DIRECTIONS(T, letter##add, (T x, T y), (x, y), __davit_add(x, y, way))                     \
  DAVIT_DIRECTIONS(T, letter##sub, (T x, T y), (x, y), __davit_add(x, -y, way))                    \
  DAVIT_DIRECTIONS(T, letter##mul, (T x, T y), (x, y), __davit_mul(x, y, way))                     \
  DAVIT_DIRECTIONS(T, letter##div, (T x, T y), (x, y), __davit_div(x, y, way))                     \
  DAVIT_DIRECTIONS(T, letter##rcp, (T x), (x), __davit_div((T)1, x, way))                          \
  DAVIT_DIRECTIONS(T, letter##sqrt, (T x), (x), __davit_sqrt(x, way))                              \
  DAVIT_DIRECTIONS(T, fused, (T x, T y, T z), (x, y, z), __davit_fma(x, y, z, way))                \
  DAVIT_CONVERSION(T, ll, long long) DAVIT_CONVERSION(T, ull, unsigned long long)
DAVIT_DIRECTED_OPERATIONS(float, f, fmaf)
DAVIT_DIRECTED_OPERATIONS(double, d, fma)
DAVIT_CONVERSION(float, int, int)
DAVIT_CONVERSION(float, uint, unsigned)
DAVIT_CONVERSION(float, double, double)
