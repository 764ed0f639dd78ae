// The mathematical functions of device code. A GPU takes them from NVIDIA's libdevice, and a CPU
// from the C library.
#pragma once

// Defines `name` as the library's function, or as `formula` where a CPU has none.
#ifdef DAVIT_ON_GPU
#define DAVIT_LIBRARY(T, name, library_name, parameters, arguments, formula)                       \
  extern "C" __device__ T __nv_##library_name parameters;                                          \
  DAVIT_DEVICE T name parameters { return __nv_##library_name arguments; }
#else
#include "cpu_mathematics.h"
#define DAVIT_LIBRARY(T, name, library_name, parameters, arguments, formula)                       \
  DAVIT_DEVICE T name parameters { return formula; }
#endif
#define DAVIT_STANDARD(T, name, parameters, arguments)                                             \
  DAVIT_LIBRARY(T, name, name, parameters, arguments, __builtin_##name arguments)
#define DAVIT_OWN(T, name, own) DAVIT_LIBRARY(T, name, name, (T x), (x), __davit_##own(x))
// A GPU has an instruction for it.
#define DAVIT_BUILTIN(T, name, parameters, arguments)                                              \
  DAVIT_DEVICE T name parameters { return __builtin_##name arguments; }

// The shapes of function: each gives `f` the result, the name, the parameters and the arguments.
#define DAVIT_UNARY(f, T, name) f(T, name, (T x), (x))
#define DAVIT_BINARY(f, T, name) f(T, name, (T x, T y), (x, y))
#define DAVIT_TERNARY(f, T, name) f(T, name, (T x, T y, T z), (x, y, z))
#define DAVIT_TO_INT(f, T, name) f(int, name, (T x), (x))
#define DAVIT_TO_LONG_LONG(f, T, name) f(long long, name, (T x), (x))
#define DAVIT_WITH_INT(f, T, name) f(T, name, (T x, int n), (x, n))
#define DAVIT_WITH_EXPONENT(f, T, name) f(T, name, (T x, int *n), (x, n))
#define DAVIT_WITH_PART(f, T, name) f(T, name, (T x, T * part), (x, part))
#define DAVIT_WITH_QUOTIENT(f, T, name) f(T, name, (T x, T y, int *n), (x, y, n))

// The versions for double and float. Clang's header overloads some names for float; the second
// macro is for the others.
#define DAVIT_PAIR(how, shape, name) shape(how, double, name) shape(how, float, name##f)
#define DAVIT_OVERLOAD(T, name, parameters, arguments)                                             \
  DAVIT_DEVICE T name parameters { return name##f arguments; }
#define DAVIT_TRIO(how, shape, name) DAVIT_PAIR(how, shape, name) shape(DAVIT_OVERLOAD, float, name)

DAVIT_PAIR(DAVIT_BUILTIN, DAVIT_UNARY, ceil)
DAVIT_PAIR(DAVIT_BUILTIN, DAVIT_UNARY, fabs)
DAVIT_PAIR(DAVIT_BUILTIN, DAVIT_UNARY, floor)
DAVIT_PAIR(DAVIT_BUILTIN, DAVIT_UNARY, sqrt)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_UNARY, nearbyint)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_UNARY, rint)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_UNARY, round)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_UNARY, trunc)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_BINARY, copysign)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_BINARY, fmax)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_BINARY, fmin)
DAVIT_TRIO(DAVIT_BUILTIN, DAVIT_TERNARY, fma)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, acos)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, asin)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, atan)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, cos)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, cosh)
DAVIT_OWN(double, exp, exp)
DAVIT_OWN(float, expf, exp)
DAVIT_OWN(double, log, log)
DAVIT_OWN(float, logf, log)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, log10)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, sin)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, sinh)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, tan)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_UNARY, tanh)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_BINARY, atan2)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_BINARY, fmod)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_BINARY, pow)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_WITH_INT, ldexp)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_WITH_INT, powi)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_WITH_EXPONENT, frexp)
DAVIT_PAIR(DAVIT_STANDARD, DAVIT_WITH_PART, modf)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, acosh)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, asinh)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, atanh)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, cbrt)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, erf)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, erfc)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, exp10)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, exp2)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, expm1)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, lgamma)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, log1p)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, log2)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, logb)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_UNARY, tgamma)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_BINARY, fdim)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_BINARY, hypot)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_BINARY, nextafter)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_BINARY, remainder)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_TO_INT, ilogb)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_TO_LONG_LONG, llrint)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_TO_LONG_LONG, llround)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_WITH_INT, scalbn)
DAVIT_TRIO(DAVIT_STANDARD, DAVIT_WITH_QUOTIENT, remquo)

DAVIT_BUILTIN(int, abs, (int x), (x))
DAVIT_BUILTIN(long, labs, (long x), (x))
DAVIT_BUILTIN(long long, llabs, (long long x), (x))
DAVIT_IS(double, nan, (const char *), __builtin_nan(""))
DAVIT_IS(float, nanf, (const char *), __builtin_nanf(""))

#define DAVIT_DERIVED(T, f)                                                                        \
  DAVIT_IS(long, lrint##f, (T x), llrint(x))                                                       \
  DAVIT_IS(long, lround##f, (T x), llround(x))                                                     \
  DAVIT_IS(T, scalbln##f, (T x, long n),                                                           \
           scalbn(x, n > INT_MAX   ? INT_MAX                                                       \
                     : n < INT_MIN ? INT_MIN                                                       \
                                   : (int)n))
DAVIT_DERIVED(double, )
DAVIT_DERIVED(float, )
DAVIT_DERIVED(float, f)

// CUDA's additions. The remainders are exact, so a whole or half turn gives an exact zero.
DAVIT_DEVICE double __davit_sinpi(double x) {
  x = remainder(x, 2.0);
  return sin(M_PI * (fabs(x) > 0.5 ? copysign(1.0, x) - x : x));
}
#define DAVIT_ADDITION(name, formula)                                                              \
  DAVIT_LIBRARY(double, name, name, (double x), (x), formula)                                      \
  DAVIT_LIBRARY(float, name##f, name##f, (float x), (x), formula)                                  \
  DAVIT_OVERLOAD(float, name, (float x), (x))
DAVIT_ADDITION(sinpi, __davit_sinpi(x))
DAVIT_ADDITION(cospi, __davit_sinpi(0.5 - fabs(remainder((double)x, 2.0))))
DAVIT_ADDITION(rcbrt, 1 / cbrt(x))
DAVIT_ADDITION(normcdf, erfc(-x *M_SQRT1_2) / 2)
DAVIT_LIBRARY(double, rsqrt, rsqrt, (double x), (x), 1 / sqrt(x))
DAVIT_OWN(float, rsqrtf, rsqrtf)
DAVIT_OVERLOAD(float, rsqrt, (float x), (x))
static inline __host__ double rsqrt(double x) noexcept { return 1 / sqrt(x); }
static inline __host__ float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }

#define DAVIT_COMBINATIONS(T, f)                                                                   \
  DAVIT_DEVICE void sincos##f(T x, T *s, T *c) { *s = sin##f(x), *c = cos##f(x); }                 \
  DAVIT_DEVICE void sincospi##f(T x, T *s, T *c) { *s = sinpi##f(x), *c = cospi##f(x); }           \
  DAVIT_IS(T, rhypot##f, (T x, T y), 1 / hypot##f(x, y))                                           \
  DAVIT_IS(T, norm3d##f, (T x, T y, T z), hypot##f(hypot##f(x, y), z))                             \
  DAVIT_IS(T, rnorm3d##f, (T x, T y, T z), 1 / norm3d##f(x, y, z))
DAVIT_COMBINATIONS(double, )
DAVIT_COMBINATIONS(float, f)
DAVIT_DEVICE void sincos(float x, float *s, float *c) { sincosf(x, s, c); }

// The fast and rough ones, which are the exact ones on a CPU.
#define DAVIT_FAST(name) DAVIT_LIBRARY(float, __##name, fast_##name, (float x), (x), name(x))
DAVIT_FAST(sinf)
DAVIT_FAST(cosf)
DAVIT_FAST(tanf)
DAVIT_FAST(expf)
DAVIT_FAST(exp10f)
DAVIT_FAST(logf)
DAVIT_FAST(log2f)
DAVIT_FAST(log10f)
DAVIT_LIBRARY(float, __powf, fast_powf, (float x, float y), (x, y), powf(x, y))
DAVIT_LIBRARY(float, __fdividef, fast_fdividef, (float x, float y), (x, y), x / y)
DAVIT_IS(float, fdividef, (float x, float y), x / y)
DAVIT_IS(float, __frsqrt_rn, (float x), 1 / sqrt((double)x))
DAVIT_DEVICE void __sincosf(float x, float *s, float *c) { *s = __sinf(x), *c = __cosf(x); }

// CUDA has these on the host too, and for mixed signs and precisions.
#define DAVIT_EXTREMES(T, A, B)                                                                    \
  DAVIT_ANYWHERE T min(A a, B b) { return __builtin_elementwise_min((T)a, (T)b); }                 \
  DAVIT_ANYWHERE T max(A a, B b) { return __builtin_elementwise_max((T)a, (T)b); }
#define DAVIT_MIXED_EXTREMES(Narrow, Wide)                                                         \
  DAVIT_EXTREMES(Narrow, Narrow, Narrow)                                                           \
  DAVIT_EXTREMES(Wide, Wide, Wide)                                                                 \
  DAVIT_EXTREMES(Wide, Narrow, Wide) DAVIT_EXTREMES(Wide, Wide, Narrow)
DAVIT_MIXED_EXTREMES(int, unsigned)
DAVIT_MIXED_EXTREMES(long, unsigned long)
DAVIT_MIXED_EXTREMES(long long, unsigned long long)
DAVIT_MIXED_EXTREMES(float, double)
#define DAVIT_NAMED_EXTREMES(T, prefix)                                                            \
  DAVIT_ANYWHERE T prefix##min(T a, T b) { return min(a, b); }                                     \
  DAVIT_ANYWHERE T prefix##max(T a, T b) { return max(a, b); }
DAVIT_NAMED_EXTREMES(unsigned, u)
DAVIT_NAMED_EXTREMES(long long, ll)
DAVIT_NAMED_EXTREMES(unsigned long long, ull)

// Clang's headers build the C++ overloads, and complex arithmetic, on these.
DAVIT_IS(int, __isinf, (double x), __builtin_isinf(x))
DAVIT_IS(int, __isinff, (float x), __builtin_isinf(x))
DAVIT_IS(int, __isnan, (double x), __builtin_isnan(x))
DAVIT_IS(int, __isnanf, (float x), __builtin_isnan(x))
DAVIT_IS(int, __isfinited, (double x), __builtin_isfinite(x))
DAVIT_IS(int, __finitef, (float x), __builtin_isfinite(x))
DAVIT_IS(int, __signbitd, (double x), __builtin_signbit(x))
DAVIT_IS(int, __signbitf, (float x), __builtin_signbit(x))
#ifdef __CUDA__
#include <__clang_cuda_cmath.h>
#endif

#if defined(__NVPTX__) && !defined(DAVIT_ON_GPU)
#define __nv_scalbn scalbn
#define __nv_scalbnf scalbnf
#define __nv_logb logb
#define __nv_logbf logbf
#endif
#include <__clang_cuda_complex_builtins.h>
