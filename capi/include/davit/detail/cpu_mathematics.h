// The exponential and the logarithm on a CPU. The C library's versions for vectors miss CUDA's
// error bounds, and these have no branch, so they are vectorised with the kernel.
#pragma once

template <class T> struct __davit_format;
// The logarithm of two is split so that a product with the first part is exact.
template <> struct __davit_format<float> {
  typedef int32_t Bits;
  static constexpr int digits = 23, bias = 127, exp_terms = 7, log_terms = 4;
  static constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f, exp_limit = 105;
};
template <> struct __davit_format<double> {
  typedef int64_t Bits;
  static constexpr int digits = 52, bias = 1023, exp_terms = 13, log_terms = 10;
  static constexpr double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
  static constexpr double exp_limit = 750;
};

// The terms from the nth to the last of the series for exp(r), over r^n.
template <int n, int last, class T> DAVIT_DEVICE T __davit_exp_series(T r, double factorial) {
  if (n == last) return (T)(1 / factorial);
  return __davit_exp_series<n + (n < last), last>(r, factorial * (n + 1)) * r + (T)(1 / factorial);
}

// exp(x) = 2^n exp(r), where r = x - n log(2).
template <class T, class F = __davit_format<T>> DAVIT_DEVICE T __davit_exp(T x) {
  _Pragma("clang fp reassociate(off)") typedef typename F::Bits Bits;
  x = x > F::exp_limit ? F::exp_limit : x;
  x = x < -F::exp_limit ? -F::exp_limit : x;
  // Adding this rounds to an integer, which is then in the low bits.
  const T shift = (T)((Bits)3 << (F::digits - 1)), shifted = x * (T)M_LOG2E + shift;
  T n = shifted - shift, r = x - n * F::ln2_high - n * F::ln2_low;
  Bits whole = __builtin_bit_cast(Bits, shifted) - __builtin_bit_cast(Bits, shift);
  // In two factors, each of which is a normal number.
  T first = __builtin_bit_cast(T, ((whole >> 1) + F::bias) << F::digits);
  T second = __builtin_bit_cast(T, (whole - (whole >> 1) + F::bias) << F::digits);
  return __davit_exp_series<0, F::exp_terms>(r, 1) * first * second;
}

template <int n, int last, class T> DAVIT_DEVICE T __davit_log_series(T z) {
  if (n == last) return (T)(2.0 / (2 * n + 1));
  return __davit_log_series<n + (n < last), last>(z) * z + (T)(2.0 / (2 * n + 1));
}

// log(x) = n log(2) + log(1 + f), and log(1 + f) = 2 atanh(s), where s = f / (2 + f).
template <class T, class F = __davit_format<T>> DAVIT_DEVICE T __davit_log(T x) {
  _Pragma("clang fp reassociate(off)") typedef typename F::Bits Bits;
  const Bits unit = (Bits)1 << F::digits, least = __builtin_bit_cast(Bits, (T)M_SQRT1_2);
  const T infinity = __builtin_bit_cast(T, (2 * F::bias + 1) * unit);
  bool is_subnormal = __builtin_bit_cast(Bits, x) < unit;
  Bits above = __builtin_bit_cast(Bits, x * (is_subnormal ? (T)unit : 1)) - least;
  T n = (T)((int)(above >> F::digits) - (is_subnormal ? F::digits : 0));
  T f = __builtin_bit_cast(T, (above & (unit - 1)) + least) - 1, s = f / (2 + f), z = s * s;
  T half_square = f * f / 2, tail = s * (half_square + z * __davit_log_series<1, F::log_terms>(z));
  T result = n * F::ln2_high + (f - (half_square - (tail + n * F::ln2_low)));
  T special = x == 0 ? -infinity : x < 0 ? (T)__builtin_nan("") : x;
  return x > 0 && x < infinity ? result : special;
}

extern "C" __device__ __attribute__((const, nothrow)) float __davit_rsqrtf(float);
