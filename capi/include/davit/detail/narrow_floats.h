// A 16-bit floating-point type, its pair and their functions. It is included once for each type.
// The includer defines:
//   DAVIT_H, DAVIT_H2                the two types
//   DAVIT_NAMED(before, after)       a name with the type's word between the two parts
//   DAVIT_WIDEN(bits)                the float that some bits stand for
//   DAVIT_NARROWED(value)            the bits that are nearest to a float or a double
//
// Arithmetic is done in float, which has enough digits for the result to be rounded correctly.

typedef struct {
  unsigned short x;
} DAVIT_NAMED(__davit_, _raw);
typedef struct __align__(4) {
  unsigned short x, y;
} DAVIT_NAMED(__davit_, 2_raw);

struct __align__(2) DAVIT_H {
  unsigned short __x;
  DAVIT_H() = default;
  __host__ __device__ constexpr DAVIT_H(DAVIT_NAMED(__davit_, _raw) raw) : __x(raw.x) {}
#define DAVIT_FROM(T, Exact)                                                                       \
  __host__ __device__ DAVIT_H(T value) : __x(DAVIT_NARROWED((Exact)value)) {}
  DAVIT_FROM(float, float)
  DAVIT_FROM(double, double)
  DAVIT_FROM(int, double)
  DAVIT_FROM(unsigned, double)
  DAVIT_FROM(long, double)
  DAVIT_FROM(unsigned long, double)
  DAVIT_FROM(long long, double)
  DAVIT_FROM(unsigned long long, double)
#undef DAVIT_FROM
  __host__ __device__ operator float() const { return DAVIT_WIDEN(__x); }
  __host__ __device__ operator float() const volatile { return DAVIT_WIDEN(__x); }
  __host__ __device__ explicit operator DAVIT_NAMED(__davit_, _raw)() const { return {__x}; }
};

struct __align__(4) DAVIT_H2 {
  DAVIT_H x, y;
  DAVIT_H2() = default;
  __host__ __device__ constexpr DAVIT_H2(DAVIT_H x, DAVIT_H y) : x(x), y(y) {}
  __host__ __device__ constexpr DAVIT_H2(DAVIT_NAMED(__davit_, 2_raw) raw)
      : x(DAVIT_NAMED(__davit_, _raw){raw.x}), y(DAVIT_NAMED(__davit_, _raw){raw.y}) {}
  __host__ __device__ operator DAVIT_NAMED(__davit_, 2_raw)() const { return {x.__x, y.__x}; }
#ifdef __HIPCC__
  __host__ __device__ explicit DAVIT_H2(DAVIT_H both) : x(both), y(both) {}
#endif
};

DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__ushort_as_, ), (unsigned short bits),
            DAVIT_NAMED(__davit_, _raw){bits})
DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__short_as_, ), (short bits), DAVIT_NAMED(__ushort_as_, )(bits))
DAVIT_GIVES(unsigned short, DAVIT_NAMED(__, _as_ushort), (DAVIT_H a), a.__x)
DAVIT_GIVES(short, DAVIT_NAMED(__, _as_short), (DAVIT_H a), a.__x)
DAVIT_GIVES(float, DAVIT_NAMED(__, 2float), (DAVIT_H a), a)
DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__float2, ), (float a), a)
DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__double2, ), (double a), a)

// The nearest value, or its neighbour if that lies on the wrong side: `way` is 1 for up, and 0 for
// towards zero.
DAVIT_ANYWHERE DAVIT_H DAVIT_NAMED(__davit_round_to_, )(double exact, int way) {
  DAVIT_H nearest = exact;
  bool grows = way * exact > 0, is_too_far = __builtin_fabs((float)nearest) > __builtin_fabs(exact);
  if ((float)nearest != exact && exact == exact && grows != is_too_far)
    nearest.__x += grows ? 1 : -1;
  return nearest;
}
#define DAVIT_DIRECTED(before, T)                                                                  \
  DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(before, _rn), (T a), a)                                         \
  DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(before, _rz), (T a), DAVIT_NAMED(__davit_round_to_, )(a, 0))    \
  DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(before, _ru), (T a), DAVIT_NAMED(__davit_round_to_, )(a, 1))    \
  DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(before, _rd), (T a), DAVIT_NAMED(__davit_round_to_, )(a, -1))
#define DAVIT_TO_WHOLE(after, T, rounding, least, most)                                            \
  DAVIT_ANYWHERE T DAVIT_NAMED(__, after)(DAVIT_H a) {                                             \
    float x = __builtin_##rounding##f(a);                                                          \
    return x != x ? 0 : x <= (float)(least) ? least : x >= (float)(most) ? most : (T)x;            \
  }
#define DAVIT_WITH_WHOLE(name, T, ...)                                                             \
  DAVIT_DIRECTED(__##name##2, T)                                                                   \
  DAVIT_TO_WHOLE(2##name##_rn, T, rint, __VA_ARGS__)                                               \
  DAVIT_TO_WHOLE(2##name##_rz, T, trunc, __VA_ARGS__)                                              \
  DAVIT_TO_WHOLE(2##name##_ru, T, ceil, __VA_ARGS__)                                               \
  DAVIT_TO_WHOLE(2##name##_rd, T, floor, __VA_ARGS__)
DAVIT_DIRECTED(__float2, float)
DAVIT_WITH_WHOLE(short, short, INT16_MIN, INT16_MAX)
DAVIT_WITH_WHOLE(ushort, unsigned short, 0, UINT16_MAX)
DAVIT_WITH_WHOLE(int, int, INT32_MIN, INT32_MAX)
DAVIT_WITH_WHOLE(uint, unsigned, 0, UINT32_MAX)
DAVIT_WITH_WHOLE(ll, long long, INT64_MIN, INT64_MAX)
DAVIT_WITH_WHOLE(ull, unsigned long long, 0, UINT64_MAX)

DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(make_, 2), (DAVIT_H x, DAVIT_H y), DAVIT_H2(x, y))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__halves2, 2), (DAVIT_H x, DAVIT_H y), DAVIT_H2(x, y))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__floats2, 2_rn), (float x, float y), DAVIT_H2(x, y))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__float2, 2_rn), (float a), DAVIT_H2(a, a))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__float22, 2_rn), (float2 a), DAVIT_H2(a.x, a.y))
DAVIT_GIVES(float2, DAVIT_NAMED(__, 22float2), (DAVIT_H2 a), make_float2(a.x, a.y))
DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__low2, ), (DAVIT_H2 a), a.x)
DAVIT_GIVES(DAVIT_H, DAVIT_NAMED(__high2, ), (DAVIT_H2 a), a.y)
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__low2, 2), (DAVIT_H2 a), DAVIT_H2(a.x, a.x))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__high2, 2), (DAVIT_H2 a), DAVIT_H2(a.y, a.y))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__lows2, 2), (DAVIT_H2 a, DAVIT_H2 b), DAVIT_H2(a.x, b.x))
DAVIT_GIVES(DAVIT_H2, DAVIT_NAMED(__highs2, 2), (DAVIT_H2 a, DAVIT_H2 b), DAVIT_H2(a.y, b.y))
DAVIT_GIVES(float, __low2float, (DAVIT_H2 a), a.x)
DAVIT_GIVES(float, __high2float, (DAVIT_H2 a), a.y)
DAVIT_GIVES(DAVIT_H2, __lowhigh2highlow, (DAVIT_H2 a), DAVIT_H2(a.y, a.x))

// Defines `single` from a formula in the floats a, b and c, and `pair` for each half.
#define DAVIT_NARROW_1(single, pair, ...)                                                          \
  DAVIT_ANYWHERE DAVIT_H single(DAVIT_H a_) {                                                      \
    float a = a_;                                                                                  \
    return __VA_ARGS__;                                                                            \
  }                                                                                                \
  DAVIT_GIVES(DAVIT_H2, pair, (DAVIT_H2 a), DAVIT_H2(single(a.x), single(a.y)))
#define DAVIT_NARROW_2(single, pair, ...)                                                          \
  DAVIT_ANYWHERE DAVIT_H single(DAVIT_H a_, DAVIT_H b_) {                                          \
    float a = a_, b = b_;                                                                          \
    return __VA_ARGS__;                                                                            \
  }                                                                                                \
  DAVIT_GIVES(DAVIT_H2, pair, (DAVIT_H2 a, DAVIT_H2 b),                                            \
              DAVIT_H2(single(a.x, b.x), single(a.y, b.y)))
#define DAVIT_NARROW_3(single, pair, ...)                                                          \
  DAVIT_ANYWHERE DAVIT_H single(DAVIT_H a_, DAVIT_H b_, DAVIT_H c_) {                              \
    double a = (float)a_, b = (float)b_, c = (float)c_;                                            \
    return __VA_ARGS__;                                                                            \
  }                                                                                                \
  DAVIT_GIVES(DAVIT_H2, pair, (DAVIT_H2 a, DAVIT_H2 b, DAVIT_H2 c),                                \
              DAVIT_H2(single(a.x, b.x, c.x), single(a.y, b.y, c.y)))
#define DAVIT_SATURATED(x) ((x) > 1 ? 1 : (x) > 0 ? (x) : 0)
#define DAVIT_OPERATOR_OF(T, sign, function)                                                       \
  DAVIT_GIVES(T, operator sign, (const T &a, const T &b), function(a, b))                          \
  DAVIT_GIVES(T &, operator sign## =, (T & a, const T &b), a = function(a, b))
#define DAVIT_ARITHMETIC(name, pair, sign)                                                         \
  DAVIT_NARROW_2(__h##name, pair, a sign b)                                                        \
  DAVIT_NARROW_2(__h##name##_rn, __h##name##2_rn, a sign b)                                        \
  DAVIT_NARROW_2(__h##name##_sat, __h##name##2_sat, DAVIT_SATURATED(a sign b))                     \
  DAVIT_OPERATOR_OF(DAVIT_H, sign, __h##name) DAVIT_OPERATOR_OF(DAVIT_H2, sign, pair)
DAVIT_ARITHMETIC(add, __hadd2, +)
DAVIT_ARITHMETIC(sub, __hsub2, -)
DAVIT_ARITHMETIC(mul, __hmul2, *)
DAVIT_ARITHMETIC(div, __h2div, /)
DAVIT_NARROW_3(__hfma, __hfma2, a *b + c)
DAVIT_NARROW_3(__hfma_sat, __hfma2_sat, DAVIT_SATURATED(a *b + c))
DAVIT_NARROW_3(__hfma_relu, __hfma2_relu, a *b + c < 0 ? 0 : a * b + c)
DAVIT_NARROW_1(__hneg, __hneg2, -a)
DAVIT_NARROW_1(__habs, __habs2, __builtin_fabsf(a))
DAVIT_NARROW_2(__hmax, __hmax2, __builtin_fmaxf(a, b))
DAVIT_NARROW_2(__hmin, __hmin2, __builtin_fminf(a, b))
DAVIT_NARROW_2(__hmax_nan, __hmax2_nan, a != a || a > b ? a : b)
DAVIT_NARROW_2(__hmin_nan, __hmin2_nan, a != a || a < b ? a : b)
DAVIT_NARROW_1(hrcp, h2rcp, 1 / a)
DAVIT_NARROW_1(hrsqrt, h2rsqrt, 1 / sqrtf(a))
#define DAVIT_AS_FLOAT(name) DAVIT_NARROW_1(h##name, h2##name, name##f(a))
DAVIT_AS_FLOAT(sqrt)
DAVIT_AS_FLOAT(exp)
DAVIT_AS_FLOAT(exp2)
DAVIT_AS_FLOAT(exp10)
DAVIT_AS_FLOAT(log)
DAVIT_AS_FLOAT(log2)
DAVIT_AS_FLOAT(log10)
DAVIT_AS_FLOAT(sin)
DAVIT_AS_FLOAT(cos)
DAVIT_AS_FLOAT(tanh)
DAVIT_AS_FLOAT(ceil)
DAVIT_AS_FLOAT(floor)
DAVIT_AS_FLOAT(trunc)
DAVIT_AS_FLOAT(rint)
DAVIT_GIVES(DAVIT_H, operator+, (const DAVIT_H &a), a)
DAVIT_GIVES(DAVIT_H, operator-, (const DAVIT_H &a), __hneg(a))
DAVIT_GIVES(DAVIT_H2, operator-, (const DAVIT_H2 &a), __hneg2(a))
DAVIT_GIVES(DAVIT_H &, operator++, (DAVIT_H & a), a += DAVIT_H(1))
DAVIT_GIVES(DAVIT_H &, operator--, (DAVIT_H & a), a -= DAVIT_H(1))
DAVIT_ANYWHERE DAVIT_H operator++(DAVIT_H &a, int) {
  DAVIT_H old = a;
  return ++a, old;
}
DAVIT_ANYWHERE DAVIT_H operator--(DAVIT_H &a, int) {
  DAVIT_H old = a;
  return --a, old;
}

#define DAVIT_TEST(name, ...)                                                                      \
  DAVIT_ANYWHERE bool __h##name(DAVIT_H a_, DAVIT_H b_) {                                          \
    float a = a_, b = b_;                                                                          \
    return __VA_ARGS__;                                                                            \
  }                                                                                                \
  DAVIT_GIVES(DAVIT_H2, __h##name##2, (DAVIT_H2 a, DAVIT_H2 b),                                    \
              DAVIT_H2((float)__h##name(a.x, b.x), (float)__h##name(a.y, b.y)))                    \
  DAVIT_GIVES(bool, __hb##name##2, (DAVIT_H2 a, DAVIT_H2 b),                                       \
              __h##name(a.x, b.x) && __h##name(a.y, b.y))
#define DAVIT_COMPARISON(name, sign)                                                               \
  DAVIT_TEST(name, a == a && b == b && a sign b)                                                   \
  DAVIT_TEST(name##u, a != a || b != b || a sign b)                                                \
  DAVIT_GIVES(bool, operator sign, (const DAVIT_H &a, const DAVIT_H &b), (float)a sign(float) b)   \
  DAVIT_GIVES(bool, operator sign, (const DAVIT_H2 &a, const DAVIT_H2 &b),                         \
              a.x sign b.x &&a.y sign b.y)
DAVIT_COMPARISON(eq, ==)
DAVIT_COMPARISON(ne, !=)
DAVIT_COMPARISON(lt, <)
DAVIT_COMPARISON(le, <=)
DAVIT_COMPARISON(gt, >)
DAVIT_COMPARISON(ge, >=)
DAVIT_GIVES(bool, __hisnan, (DAVIT_H a), a != a)
DAVIT_GIVES(DAVIT_H2, __hisnan2, (DAVIT_H2 a), __hneu2(a, a))
DAVIT_GIVES(int, __hisinf, (DAVIT_H a), __builtin_isinf_sign((float)a))

#ifdef DAVIT_HAS_KERNELS
#define DAVIT_ATOMIC_SUM(T, Word)                                                                  \
  DAVIT_DEVICE T atomicAdd(T *at, T value) {                                                       \
    Word old = __builtin_bit_cast(Word, *at), seen;                                                \
    while (seen = atomicCAS((Word *)at, old,                                                       \
                            __builtin_bit_cast(Word, __builtin_bit_cast(T, old) + value)),         \
           seen != old)                                                                            \
      old = seen;                                                                                  \
    return __builtin_bit_cast(T, old);                                                             \
  }
DAVIT_ATOMIC_SUM(DAVIT_H, unsigned short)
DAVIT_ATOMIC_SUM(DAVIT_H2, unsigned)
#endif

#undef DAVIT_H
#undef DAVIT_H2
#undef DAVIT_NAMED
#undef DAVIT_WIDEN
#undef DAVIT_NARROWED
