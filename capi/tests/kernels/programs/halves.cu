// Half precision, bfloat16 and the 8-bit types, on the host and in a kernel.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "../common.h"

template <class Narrow, class Pair>
__global__ void compute(float *out, Narrow *sum, const float *in) {
  Narrow own = in[threadIdx.x];
  Pair both = __hfma2(Pair(own, -own), Pair(2.f, 3.f), Pair(1.f, 1.f));
  out[threadIdx.x] =
      __low2float(both) + __high2float(both) + (float)__shfl_xor_sync(~0u, hsqrt(own * own), 1);
  if (own > Narrow(28)) atomicAdd(sum, own);
}

template <class Narrow, class Pair> void check() {
  std::vector<float> numbers(32);
  std::iota(numbers.begin(), numbers.end(), 0);
  numbers[1] = 1.0001f;
  float *out = zeros<float>(32);
  Narrow *sum = zeros<Narrow>(2);
  compute<Narrow, Pair><<<1, 32>>>(out, sum, to_device(numbers));
  auto got = to_host(out, 32);
  for (int t = 0; t < 32; t++) CHECK(fabsf(got[t] - (2 - t + (t ^ 1))) < 0.2f);
  CHECK((float)to_host(sum, 1)[0] == 29 + 30 + 31);
}

int main() {
  check<__half, __half2>();
  check<__nv_bfloat16, __nv_bfloat162>();
  CHECK(__half_as_ushort(__float2half(2049)) == 0x6800 &&
        __half2float(__float2half_ru(2049)) == 2050);
  CHECK(__half2float(__float2half_rz(1e9f)) == 65504 && __hisinf(__float2half_rd(-1e9f)) == -1);
  CHECK(__half2float(__float2half_ru(1e-30f)) == 0x1p-24f && __half2int_rd(__half(-2.5f)) == -3);
  CHECK(__bfloat162float(__float2bfloat16(259)) == 260 &&
        (float)__double2bfloat16(257 + 1e-9) == 258);
  for (int bits = 0; bits < 256; bits++) {
    float value = __builtin_bit_cast(__nv_fp8_e5m2, (unsigned char)bits),
          wanted = __ushort_as_half(bits << 8);
    CHECK(std::isnan(wanted) ? std::isnan(value) : value == wanted);
    CHECK(!std::isfinite(value) || __nv_fp8_e5m2(value).__x == bits);
  }
  CHECK(__nv_fp8x4_e4m3(make_float4(1, 1e9f, -0x1p-9f, 19)).__x == 0x5a817e38);
}
