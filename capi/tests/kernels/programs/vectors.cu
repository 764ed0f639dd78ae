// The layout of the vector types, which is the same on the host and the device.
#include <cuda_runtime.h>

#include "../common.h"

// clang-format off
#define LAYOUT(T, size, alignment) static_assert(sizeof(T) == size && alignof(T) == alignment);
#define LAYOUTS(name, one, two, four, wide)                                                        \
  LAYOUT(name##1, one, one) LAYOUT(name##2, 2 * one, two) LAYOUT(name##3, 3 * one, one)            \
  LAYOUT(name##4, 4 * one, four) LAYOUT(name##8, 8 * one, wide) LAYOUT(name##16, 16 * one, 16)
// clang-format on
LAYOUTS(char, 1, 2, 4, 8)
LAYOUTS(uchar, 1, 2, 4, 8)
LAYOUTS(short, 2, 4, 8, 16)
LAYOUTS(ushort, 2, 4, 8, 16)
LAYOUTS(int, 4, 8, 16, 16)
LAYOUTS(uint, 4, 8, 16, 16)
LAYOUTS(float, 4, 8, 16, 16)
LAYOUTS(long, 8, 16, 16, 16)
LAYOUTS(ulong, 8, 16, 16, 16)
LAYOUTS(longlong, 8, 16, 16, 16)
LAYOUTS(ulonglong, 8, 16, 16, 16)
LAYOUTS(double, 8, 16, 16, 16)

__global__ void gather(char3 small, double2 real, short8 eight, uint16 *out) {
  uint3 index = threadIdx;
  dim3 size = blockDim;
  (*out)[index.x] += small[index.x % 3] + real.y + eight[index.x % 8] + size.x;
}

int main() {
  uint16 *out =
      to_device<uint16>({make_uint16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)});
  gather<<<1, 16>>>(make_char3(-1, -2, -3), make_double2(0, 100),
                    make_short8(0, 10, 20, 30, 40, 50, 60, 70), out);
  const uint16 got = to_host(out, 1)[0];
  for (unsigned i = 0; i < 16; i++) CHECK(got[i] == i - 1 - i % 3 + 100 + i % 8 * 10 + 16);
  CHECK(got.w == got[3] && got.sf == got[15]);
}
