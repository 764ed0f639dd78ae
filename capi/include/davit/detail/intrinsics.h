// Integer intrinsics, conversions, and loads and stores with hints.
#pragma once

#define DAVIT_IS(T, name, parameters, ...)                                                         \
  DAVIT_DEVICE T name parameters { return (T)(__VA_ARGS__); }

DAVIT_IS(int, __popc, (unsigned x), __builtin_popcount(x))
DAVIT_IS(int, __popcll, (unsigned long long x), __builtin_popcountll(x))
DAVIT_IS(int, __clz, (int x), __builtin_clzg((unsigned)x, 32))
DAVIT_IS(int, __clzll, (long long x), __builtin_clzg((unsigned long long)x, 64))
DAVIT_IS(int, __ffs, (int x), __builtin_ffs(x))
DAVIT_IS(int, __ffsll, (long long x), __builtin_ffsll(x))
DAVIT_IS(unsigned, __brev, (unsigned x), __builtin_bitreverse32(x))
DAVIT_IS(unsigned long long, __brevll, (unsigned long long x), __builtin_bitreverse64(x))
DAVIT_IS(int, __mulhi, (int x, int y), (long long)x *y >> 32)
DAVIT_IS(unsigned, __umulhi, (unsigned x, unsigned y), (unsigned long long)x *y >> 32)
DAVIT_IS(long long, __mul64hi, (long long x, long long y), (__int128)x *y >> 64)
DAVIT_IS(unsigned long long, __umul64hi, (unsigned long long x, unsigned long long y),
         (unsigned __int128)x *y >> 64)
DAVIT_IS(int, __mul24, (int x, int y), (long long)(_BitInt(24))x *(_BitInt(24))y)
DAVIT_IS(unsigned, __umul24, (unsigned x, unsigned y), (x & 0xffffff) * (y & 0xffffff))
DAVIT_IS(int, __hadd, (int x, int y), ((long long)x + y) >> 1)
DAVIT_IS(int, __rhadd, (int x, int y), ((long long)x + y + 1) >> 1)
DAVIT_IS(unsigned, __uhadd, (unsigned x, unsigned y), ((long long)x + y) >> 1)
DAVIT_IS(unsigned, __urhadd, (unsigned x, unsigned y), ((long long)x + y + 1) >> 1)
DAVIT_IS(unsigned, __sad, (int x, int y, unsigned z), __builtin_llabs((long long)x - y) + z)
DAVIT_IS(unsigned, __usad, (unsigned x, unsigned y, unsigned z), (x < y ? y - x : x - y) + z)
DAVIT_IS(unsigned, __funnelshift_l, (unsigned low, unsigned high, unsigned by),
         ((uint64_t)high << 32 | low) << by % 32 >> 32)
DAVIT_IS(unsigned, __funnelshift_r, (unsigned low, unsigned high, unsigned by),
         ((uint64_t)high << 32 | low) >> by % 32)

DAVIT_IS(unsigned, __funnelshift_lc, (unsigned low, unsigned high, unsigned by),
         by < 32 ? __funnelshift_l(low, high, by) : low)
DAVIT_IS(unsigned, __funnelshift_rc, (unsigned low, unsigned high, unsigned by),
         by < 32 ? __funnelshift_r(low, high, by) : high)

// The place of the nth set bit from `first`, counted downwards if n is negative.
DAVIT_DEVICE unsigned __fns(unsigned mask, unsigned first, int n) {
  if (n == 0) return mask >> first & 1 ? first : ~0u;
  for (int step = n < 0 ? -1 : 1; first < 32; first += step)
    if (mask >> first & 1 && (n -= step) == 0) return first;
  return ~0u;
}

DAVIT_DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++)
    result |= (((uint64_t)high << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

#define DAVIT_SAME_BITS(a, A, b, B)                                                                \
  DAVIT_IS(B, __##a##_as_##b, (A x), __builtin_bit_cast(B, x))                                     \
  DAVIT_IS(A, __##b##_as_##a, (B x), __builtin_bit_cast(A, x))
DAVIT_SAME_BITS(float, float, int, int)
DAVIT_SAME_BITS(float, float, uint, unsigned)
DAVIT_SAME_BITS(double, double, longlong, long long)
DAVIT_IS(int, __double2hiint, (double x), __double_as_longlong(x) >> 32)
DAVIT_IS(int, __double2loint, (double x), __double_as_longlong(x))
DAVIT_IS(double, __hiloint2double, (int high, int low),
         __longlong_as_double((uint64_t)high << 32 | (unsigned)low))
DAVIT_IS(float, __double2float_rn, (double x), x)

// These saturate, and make 0 of a NaN.
#define DAVIT_ROUNDING(name, From, To, least, most, rounding)                                      \
  DAVIT_DEVICE To name(From x) {                                                                   \
    x = __builtin_elementwise_##rounding(x);                                                       \
    return x != x ? 0 : x <= (From)(least) ? least : x >= (From)(most) ? most : (To)x;             \
  }
#define DAVIT_CONVERSIONS_OF(Real, name, Whole, least, most)                                       \
  DAVIT_ROUNDING(__##Real##2##name##_rn, Real, Whole, least, most, rint)                           \
  DAVIT_ROUNDING(__##Real##2##name##_rz, Real, Whole, least, most, trunc)                          \
  DAVIT_ROUNDING(__##Real##2##name##_ru, Real, Whole, least, most, ceil)                           \
  DAVIT_ROUNDING(__##Real##2##name##_rd, Real, Whole, least, most, floor)                          \
  DAVIT_IS(Real, __##name##2##Real##_rn, (Whole x), x)
#define DAVIT_WHOLE(...)                                                                           \
  DAVIT_CONVERSIONS_OF(float, __VA_ARGS__) DAVIT_CONVERSIONS_OF(double, __VA_ARGS__)
DAVIT_WHOLE(int, int, INT_MIN, INT_MAX)
DAVIT_WHOLE(uint, unsigned, 0u, UINT_MAX)
DAVIT_WHOLE(ll, long long, LLONG_MIN, LLONG_MAX)
DAVIT_WHOLE(ull, unsigned long long, 0ull, ULLONG_MAX)

// Single operations, which are never fused with others.
#define DAVIT_ROUNDED(T, name, parameters, ...)                                                    \
  DAVIT_DEVICE T name parameters { _Pragma("clang fp contract(off)") return __VA_ARGS__; }
#define DAVIT_OPERATIONS(T, letter)                                                                \
  DAVIT_ROUNDED(T, __##letter##add_rn, (T x, T y), x + y)                                          \
  DAVIT_ROUNDED(T, __##letter##sub_rn, (T x, T y), x - y)                                          \
  DAVIT_ROUNDED(T, __##letter##mul_rn, (T x, T y), x *y)                                           \
  DAVIT_ROUNDED(T, __##letter##div_rn, (T x, T y), x / y)                                          \
  DAVIT_ROUNDED(T, __##letter##rcp_rn, (T x), 1 / x)                                               \
  DAVIT_ROUNDED(T, __##letter##sqrt_rn, (T x), __builtin_elementwise_sqrt(x))
DAVIT_OPERATIONS(float, f)
DAVIT_OPERATIONS(double, d)
DAVIT_IS(float, __fmaf_rn, (float x, float y, float z), __builtin_fmaf(x, y, z))
DAVIT_IS(double, __fma_rn, (double x, double y, double z), __builtin_fma(x, y, z))
DAVIT_IS(float, __saturatef, (float x), x > 1 ? 1 : x > 0 ? x : 0)

DAVIT_IS(size_t, __cvta_generic_to_global, (const void *pointer), pointer)
DAVIT_IS(void *, __cvta_global_to_generic, (size_t address), address)

// The hints about caches are dropped.
#define DAVIT_LOAD(name)                                                                           \
  template <class T> DAVIT_DEVICE T name(const T *from) { return *from; }
#define DAVIT_STORE(name)                                                                          \
  template <class T> DAVIT_DEVICE void name(T *to, T value) { *to = value; }
DAVIT_LOAD(__ldg)
DAVIT_LOAD(__ldca)
DAVIT_LOAD(__ldcs)
DAVIT_LOAD(__ldlu)
DAVIT_STORE(__stwb)
DAVIT_STORE(__stcs)

// These go past the nearest cache, so programs use them to see and to publish other blocks' writes.
template <size_t alignment> struct __davit_word {
  typedef uint64_t Type;
};
template <> struct __davit_word<4> {
  typedef uint32_t Type;
};
template <> struct __davit_word<2> {
  typedef uint16_t Type;
};
template <> struct __davit_word<1> {
  typedef uint8_t Type;
};
#define DAVIT_WORD typename __davit_word<alignof(T)>::Type __attribute__((may_alias))
template <class T> DAVIT_DEVICE T __ldcg(const T *from) {
  typedef DAVIT_WORD Word;
  T value;
  for (size_t i = 0; i < sizeof(T) / sizeof(Word); i++)
    ((Word *)&value)[i] = ((const volatile Word *)from)[i];
  return value;
}
template <class T> DAVIT_DEVICE void __stcg(T *to, T value) {
  typedef DAVIT_WORD Word;
  for (size_t i = 0; i < sizeof(T) / sizeof(Word); i++)
    ((volatile Word *)to)[i] = ((Word *)&value)[i];
}
template <class T> DAVIT_DEVICE T __ldcv(const T *from) { return __ldcg(from); }
template <class T> DAVIT_DEVICE void __stwt(T *to, T value) { __stcg(to, value); }
