// Complex numbers, for C and C++, under CUDA's names and HIP's.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include <math.h>

#include "cuda_runtime.h"

// `f` ends the names of the functions for T, as in C's library.
#define DAVIT_COMPLEX(prefix, Name, T, f)                                                          \
  typedef T##2 prefix##Name;                                                                       \
  DAVIT_ANYWHERE T##2 make_##prefix##Name(T x, T y) { return make_##T##2(x, y); }                  \
  DAVIT_ANYWHERE T prefix##Creal##f(T##2 a) { return a.x; }                                        \
  DAVIT_ANYWHERE T prefix##Cimag##f(T##2 a) { return a.y; }                                        \
  DAVIT_ANYWHERE T prefix##Cabs##f(T##2 a) { return hypot##f(a.x, a.y); }                          \
  DAVIT_ANYWHERE T##2 prefix##Conj##f(T##2 a) { return make_##T##2(a.x, -a.y); }                   \
  DAVIT_ANYWHERE T##2 prefix##Cadd##f(T##2 a, T##2 b) {                                            \
    return make_##T##2(a.x + b.x, a.y + b.y);                                                      \
  }                                                                                                \
  DAVIT_ANYWHERE T##2 prefix##Csub##f(T##2 a, T##2 b) {                                            \
    return make_##T##2(a.x - b.x, a.y - b.y);                                                      \
  }                                                                                                \
  DAVIT_ANYWHERE T##2 prefix##Cmul##f(T##2 a, T##2 b) {                                            \
    return make_##T##2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);                              \
  }                                                                                                \
  DAVIT_ANYWHERE T##2 prefix##Cfma##f(T##2 a, T##2 b, T##2 c) {                                    \
    return prefix##Cadd##f(prefix##Cmul##f(a, b), c);                                              \
  }                                                                                                \
  /* Both are scaled first, so that the divisor's square cannot overflow. */                       \
  DAVIT_ANYWHERE T##2 prefix##Cdiv##f(T##2 a, T##2 b) {                                            \
    T scale = 1 / (fabs##f(b.x) + fabs##f(b.y)), x = b.x * scale, y = b.y * scale;                 \
    T##2 top = prefix##Cmul##f(make_##T##2(a.x * scale, a.y * scale), make_##T##2(x, -y));         \
    return make_##T##2(top.x / (x * x + y * y), top.y / (x * x + y * y));                          \
  }

#define DAVIT_COMPLEX_TYPES(prefix)                                                                \
  DAVIT_COMPLEX(prefix, FloatComplex, float, f)                                                    \
  DAVIT_COMPLEX(prefix, DoubleComplex, double, )                                                   \
  typedef float2 prefix##Complex;                                                                  \
  DAVIT_ANYWHERE float2 make_##prefix##Complex(float x, float y) { return make_float2(x, y); }     \
  DAVIT_ANYWHERE double2 prefix##ComplexFloatToDouble(float2 a) { return make_double2(a.x, a.y); } \
  DAVIT_ANYWHERE float2 prefix##ComplexDoubleToFloat(double2 a) { return make_float2(a.x, a.y); }
DAVIT_COMPLEX_TYPES(cu)
DAVIT_COMPLEX_TYPES(hip)
