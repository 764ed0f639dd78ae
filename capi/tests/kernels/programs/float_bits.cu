// The low bits of a floating-point result are stored as bits, however narrow the store.
#include <cuda_runtime.h>

#include "../common.h"

enum { Count = 64 };

template <class Narrow, class Bits, class T> __global__ void square(Narrow *out, const T *in) {
  out[threadIdx.x] = (Narrow) __builtin_bit_cast(Bits, (T)(in[threadIdx.x] * in[threadIdx.x]));
}

template <class Narrow, class Bits, class T> void check() {
  auto in = noise<T>(Count, 100);
  for (T &value : in) value /= 7;
  Narrow *out = zeros<Narrow>(Count);
  square<Narrow, Bits><<<1, Count>>>(out, to_device(in));
  auto got = to_host(out, Count);
  for (int i = 0; i < Count; i++)
    CHECK(got[i] == (Narrow) __builtin_bit_cast(Bits, (T)(in[i] * in[i])));
}

int main() {
  check<uint8_t, uint32_t, float>(), check<uint16_t, uint32_t, float>();
  check<uint8_t, uint64_t, double>(), check<uint16_t, uint64_t, double>();
  check<uint32_t, uint64_t, double>();
}
