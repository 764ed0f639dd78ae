// Vector types, in CUDA's layout, and dim3.
#pragma once

// Each applies `f` to the members of that width.
#define DAVIT_MEMBERS_1(f, T) f(T, x)
#define DAVIT_MEMBERS_2(f, T) f(T, x), f(T, y)
#define DAVIT_MEMBERS_3(f, T) DAVIT_MEMBERS_2(f, T), f(T, z)
#define DAVIT_MEMBERS_4(f, T) DAVIT_MEMBERS_3(f, T), f(T, w)
#define DAVIT_MEMBERS_8(f, T) DAVIT_MEMBERS_4(f, T), f(T, s4), f(T, s5), f(T, s6), f(T, s7)
#define DAVIT_MEMBERS_16(f, T)                                                                     \
  DAVIT_MEMBERS_8(f, T), f(T, s8), f(T, s9), f(T, sa), f(T, sb), f(T, sc), f(T, sd), f(T, se),     \
      f(T, sf)
#define DAVIT_NAME(T, name) name
#define DAVIT_PARAMETER(T, name) T name

#ifdef __cplusplus
#define DAVIT_INDEXING(T, n)                                                                       \
  enum { __davit_members = n };                                                                    \
  __host__ __device__ T &operator[](size_t index) { return ((T *)this)[index]; }                   \
  __host__ __device__ const T &operator[](size_t index) const { return ((const T *)this)[index]; }
#else
#define DAVIT_INDEXING(T, n)
#endif

#define DAVIT_VECTOR(name, T, n)                                                                   \
  typedef struct __align__(n == 3 ? sizeof(T) : n * sizeof(T) < 16 ? n * sizeof(T) : 16) name##n { \
    T DAVIT_MEMBERS_##n(DAVIT_NAME, T);                                                            \
    DAVIT_INDEXING(T, n)                                                                           \
  } name##n;                                                                                       \
  DAVIT_ANYWHERE name##n make_##name##n(DAVIT_MEMBERS_##n(DAVIT_PARAMETER, T)) {                   \
    name##n made = {DAVIT_MEMBERS_##n(DAVIT_NAME, T)};                                             \
    return made;                                                                                   \
  }

// NVIDIA has no widths of 8 and 16, so a program may have its own use for names such as uint8.
#ifdef DAVIT_NO_WIDE_VECTORS
#define DAVIT_WIDE_VECTORS(name, T)
#else
#define DAVIT_WIDE_VECTORS(name, T) DAVIT_VECTOR(name, T, 8) DAVIT_VECTOR(name, T, 16)
#endif

#define DAVIT_VECTORS(name, T)                                                                     \
  DAVIT_VECTOR(name, T, 1)                                                                         \
  DAVIT_VECTOR(name, T, 2)                                                                         \
  DAVIT_VECTOR(name, T, 3) DAVIT_VECTOR(name, T, 4) DAVIT_WIDE_VECTORS(name, T)

DAVIT_VECTORS(char, signed char)
DAVIT_VECTORS(uchar, unsigned char)
DAVIT_VECTORS(short, short)
DAVIT_VECTORS(ushort, unsigned short)
DAVIT_VECTORS(int, int)
DAVIT_VECTORS(uint, unsigned)
DAVIT_VECTORS(long, long)
DAVIT_VECTORS(ulong, unsigned long)
DAVIT_VECTORS(longlong, long long)
DAVIT_VECTORS(ulonglong, unsigned long long)
DAVIT_VECTORS(float, float)
DAVIT_VECTORS(double, double)
// LLVM's names.
DAVIT_VECTORS(unsigned, unsigned)
DAVIT_VECTORS(int8_t, int8_t)
DAVIT_VECTORS(uint8_t, uint8_t)
DAVIT_VECTORS(int16_t, int16_t)
DAVIT_VECTORS(uint16_t, uint16_t)
DAVIT_VECTORS(int32_t, int32_t)
DAVIT_VECTORS(uint32_t, uint32_t)
DAVIT_VECTORS(int64_t, int64_t)
DAVIT_VECTORS(uint64_t, uint64_t)

typedef struct dim3 {
  unsigned x, y, z;
#ifdef __cplusplus
  __host__ __device__ constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1)
      : x(x), y(y), z(z) {}
  __host__ __device__ constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  __host__ __device__ constexpr operator uint3() const { return uint3{x, y, z}; }
#endif
} dim3;
