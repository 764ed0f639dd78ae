// Mathematical functions against the host's, and intrinsics against known values.
#include <cuda_runtime.h>

#include "../common.h"

// clang-format off
#define FUNCTIONS(f)                                                                               \
  f(acos(x)) f(acosh(1 + x)) f(asin(x)) f(asinh(x)) f(atan(x)) f(atan2(x, y)) f(atanh(x))          \
  f(cbrt(x)) f(ceil(y)) f(copysign(x, -y)) f(cos(x)) f(cosh(x)) f(erf(x)) f(erfc(x)) f(exp(x))     \
  f(exp10(x)) f(exp2(x)) f(expm1(x)) f(fabs(-x)) f(fdim(y, x)) f(floor(y)) f(fma(x, y, x))         \
  f(fmax(x, y)) f(fmin(x, y)) f(fmod(y, x)) f(hypot(x, y)) f(ilogb(y)) f(ldexp(x, 3))              \
  f(lgamma(x)) f(llrint(y)) f(log(x)) f(log10(x)) f(log1p(x)) f(log2(x)) f(logb(y)) f(lround(y))   \
  f(nearbyint(y)) f(pow(x, y)) f(pow(y, 3)) f(remainder(y, x)) f(rint(y)) f(round(y))              \
  f(rsqrt(x)) f(scalbn(x, 2)) f(sin(x)) f(sinh(x)) f(sqrt(x)) f(tan(x)) f(tanh(x)) f(tgamma(x))    \
  f(trunc(-y)) f(std::abs(-x)) f(std::isnan(sqrt(-x))) f(sqrt(4)) f(min(x, 0.1)) f(sinf(x))
// clang-format on
#define STORE(expression) *out++ = expression;
#define TEXT(expression) #expression,

template <class T> __host__ __device__ void evaluate(T x, T y, double *out) { FUNCTIONS(STORE) }
template <class T> __global__ void on_device(T x, T y, double *out) { evaluate(x, y, out); }

template <class T> void compare(double tolerance) {
  const char *names[] = {FUNCTIONS(TEXT)};
  const int count = sizeof names / sizeof *names;
  double wanted[count], *out = zeros<double>(count);
  evaluate<T>(0.375, 2.625, wanted);
  on_device<T><<<1, 1>>>(0.375, 2.625, out);
  auto got = to_host(out, count);
  for (int i = 0; i < count; i++) {
    bool is_near = fabs(got[i] - wanted[i]) <= (i == count - 1 ? 1e-5 : tolerance);
    if (!is_near) fprintf(stderr, "%s is %g, not %g\n", names[i], got[i], wanted[i]);
    CHECK(is_near);
  }
}

__global__ void intrinsics(int one, int *passed) {
  float f = one, s, c;
  assert(__popc(0xf0f * one) == 8 && __popcll(-one) == 64 && __ffs(8 * one) == 4);
  assert(__clz(one) == 31 && __clz(one - 1) == 32 && __clzll(one) == 63 && __brev(one) == 1u << 31);
  assert(__mulhi(-one, 5) == -1 && __umulhi(-one, 5) == 4 && __umul64hi(-one, 7) == 6);
  assert(__mul24(0x1ffffff * one, 3) == -3 && __umul24(0x1000002 * one, 3) == 6);
  assert(__sad(-one, 4, 10) == 15 && __hadd(INT_MAX, INT_MAX * one) == INT_MAX);
  assert(__byte_perm(0x33221100 * one, 0x77665544, 0x0473) == 0x00447733);
  assert(__funnelshift_l(0x80000000, one, 1) == 3 && __funnelshift_r(0, one, 33) == 0x80000000);
  assert(__float_as_int(f) == 0x3f800000 && __hiloint2double(0x3ff00000, 0) == one);
  assert(__float2int_rn(2.5f * f) == 2 && __float2int_ru(2.1f * f) == 3);
  assert(__float2int_rd(-0.1f * f) == -1 && __float2int_rz(1e20f * f) == INT_MAX);
  assert(__float2uint_rn(-f) == 0 && __saturatef(3 * f) == 1 && __fmul_rn(f, 3) == 3);
  assert(sinpi(3.0 * one) == 0 && cospif(f) == -1 && fabs(sinpi(0.75 * one) - M_SQRT1_2) < 1e-15);
  assert(fabs(normcdf(1.0 * one) - 0.8413447460685429) < 1e-14 && fabsf(__expf(f) - M_E) < 1e-5);
  sincosf(f, &s, &c);
  assert(fabsf(s * s + c * c - 1) < 1e-6 && min(-one, 2u) == 2 && abs(-one) == 1);

  __shared__ unsigned cell;
  cell = 5;
  assert(atomicSub(&cell, 2) == 5 && atomicOr(&cell, 8) == 3 && atomicAnd(&cell, 9) == 11);
  assert(atomicXor(&cell, 1) == 9 && atomicMin(&cell, 2) == 8 && atomicInc(&cell, 2) == 2);
  assert(atomicDec(&cell, 6) == 0 && atomicCAS(&cell, 5, 1) == 6 && atomicExch(&cell, 4) == 6);
  *passed = __ldg(&one);
}

int main() {
  compare<float>(1e-5);
  compare<double>(1e-13);
  int *passed = zeros<int>(1);
  intrinsics<<<1, 1>>>(1, passed);
  CHECK(to_host(passed, 1)[0] == 1);
}
