// The inverse error functions, Bessel's functions and norms.
#pragma once

#ifndef DAVIT_ON_GPU
extern "C" {
#define DAVIT_FROM_LIBM(name, ...)                                                                 \
  __device__ __attribute__((const)) double __davit_##name(__VA_ARGS__) __asm__(#name);
DAVIT_FROM_LIBM(j0, double)
DAVIT_FROM_LIBM(j1, double)
DAVIT_FROM_LIBM(jn, int, double)
DAVIT_FROM_LIBM(y0, double)
DAVIT_FROM_LIBM(y1, double)
DAVIT_FROM_LIBM(yn, int, double)
}

// exp(x^2) erfc(x). Far out, it is the asymptotic series.
DAVIT_DEVICE double __davit_erfcx(double x) {
  double square = x * x, sum = 1;
  if (x < 25) return square > 710 ? INFINITY : exp(square) * (1 + fma(x, x, -square)) * erfc(x);
  for (int n = 9; n > 0; n--) sum = 1 - (2 * n - 1) / (2 * square) * sum;
  return sum * (M_2_SQRTPI / 2) / x;
}

// The x at which erf is `part` and erfc is `rest`, for x >= 0. Halley's method starts from
// Winitzki's approximation, and follows whichever of the two is the smaller.
DAVIT_DEVICE double __davit_invert_erf(double part, double rest) {
  if (!(rest > 0)) return rest == 0 ? INFINITY : NAN;
  double logarithm = log(rest * (2 - rest)), middle = 2 / (M_PI * 0.147) + logarithm / 2;
  double x =
      part < 0.01 ? part / M_2_SQRTPI : sqrt(sqrt(middle * middle - logarithm / 0.147) - middle);
#pragma nounroll
  for (int turn = 0; turn < 5; turn++) {
    double root = exp(x * x / 2),
           step = (part < rest ? erf(x) - part : rest - erfc(x)) * root * root / M_2_SQRTPI;
    x -= step / (1 + x * step);
  }
  return x;
}
DAVIT_DEVICE double __davit_erfcinv(double y) {
  return copysign(__davit_invert_erf(fabs(1 - y), y > 1 ? 2 - y : y), 1 - y);
}

// The power series, whose terms are all positive.
DAVIT_DEVICE double __davit_bessel_i(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (int n = 1; fabs(term) > fabs(sum) * 0x1p-56; n++)
    sum += term *= x * x / 4 / (n * (n + order));
  return x != x ? x : sum;
}
#endif

DAVIT_ADDITION(erfcx, __davit_erfcx(x))
DAVIT_ADDITION(erfinv, copysign(__davit_invert_erf(fabs(x), 1.0 - fabs(x)), (double)x))
DAVIT_ADDITION(erfcinv, __davit_erfcinv(x))
DAVIT_ADDITION(normcdfinv, -M_SQRT2 *__davit_erfcinv(2.0 * x))
DAVIT_ADDITION(cyl_bessel_i0, __davit_bessel_i(0, x))
DAVIT_ADDITION(cyl_bessel_i1, __davit_bessel_i(1, x))
DAVIT_ADDITION(j0, __davit_j0(x))
DAVIT_ADDITION(j1, __davit_j1(x))
DAVIT_ADDITION(y0, __davit_y0(x))
DAVIT_ADDITION(y1, __davit_y1(x))

#define DAVIT_OF_EACH_WIDTH(T, f)                                                                  \
  DAVIT_LIBRARY(T, jn##f, jn##f, (int n, T x), (n, x), __davit_jn(n, x))                           \
  DAVIT_LIBRARY(T, yn##f, yn##f, (int n, T x), (n, x), __davit_yn(n, x))                           \
  DAVIT_IS(T, norm4d##f, (T x, T y, T z, T w), hypot##f(hypot##f(x, y), hypot##f(z, w)))           \
  DAVIT_IS(T, rnorm4d##f, (T x, T y, T z, T w), 1 / norm4d##f(x, y, z, w))                         \
  DAVIT_DEVICE T norm##f(int count, const T *parts) {                                              \
    T length = 0;                                                                                  \
    for (int i = 0; i < count; i++) length = hypot##f(length, parts[i]);                           \
    return length;                                                                                 \
  }                                                                                                \
  DAVIT_IS(T, rnorm##f, (int count, const T *parts), 1 / norm##f(count, parts))
DAVIT_OF_EACH_WIDTH(double, )
DAVIT_OF_EACH_WIDTH(float, f)
