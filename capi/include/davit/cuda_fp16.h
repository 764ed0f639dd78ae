// Half precision, for C++.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include <math.h>

#include "cuda_runtime.h"

#define DAVIT_H __half
#define DAVIT_H2 __half2
#define DAVIT_NAMED(before, after) before##half##after
#define DAVIT_WIDEN(bits) (float)__builtin_bit_cast(_Float16, (unsigned short)(bits))
#define DAVIT_NARROWED(value) __builtin_bit_cast(unsigned short, (_Float16)(value))
#include "detail/narrow_floats.h"

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __davit_half_raw __half_raw;
typedef __davit_half2_raw __half2_raw;
DAVIT_GIVES(__half2, __half2half2, (__half a), __half2(a, a))
