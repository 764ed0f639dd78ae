// Complex numbers, DPX, the conversions of raw 8-bit and 16-bit values, and memory's locations.
#include <cuComplex.h>
#include <cuda_fp8.h>

#include "common.h"

__device__ void complex_numbers(float two) {
  cuComplex a = make_cuComplex(1, two), b = make_cuComplex(3, -4), product = cuCmulf(a, b);
  assert(cuCrealf(product) == 11 && cuCimagf(product) == 2 && cuCabsf(b) == 5);
  assert(cuCabsf(cuCsubf(cuCdivf(product, b), a)) < 1e-6f && cuCfmaf(a, b, cuConjf(a)).y == 0);
  cuDoubleComplex huge = make_cuDoubleComplex(1e300 * two, 1e300);
  assert(fabs(cuCdiv(cuCadd(huge, huge), huge).x - 2) < 1e-15);
}

__device__ void extrema(int two) {
  bool high, low;
  assert(__vimax3_s32(-1, two, -5) == 2 && __vimin3_u32(-1, 7, two) == 2);
  assert(__vimin3_s32_relu(-1, two, 3) == 0 && __vimax_s32_relu(-1, two) == 2);
  assert(__viaddmin_s32(-7, two, 0) == -5 && __viaddmax_u32(-1, two, 0) == 1);
  // A half's sum wraps, and does not carry into the other.
  assert(__viaddmax_u16x2(0x0005ffff, two, 0) == 0x00050001);
  assert(__viaddmin_s16x2(0x00037fff, two, 0x00010000) == 0x00018001);
  assert(__viaddmin_s16x2_relu(0x00037fff, two, 0x00010000) == 0x00010000);
  assert(__vibmax_s32(two, 2, &high) == 2 && high && __vibmin_u32(-1, two, &low) == 2 && !low);
  assert(__vibmin_s16x2(0xffff0005, two, &high, &low) == 0xffff0002 && high && !low);
}

__device__ void raw_values(float two) {
  assert(__nv_cvt_float_to_fp8(-500 * two, __NV_SATFINITE, __NV_E4M3) == 0xfe);
  assert(__nv_cvt_float_to_fp8(500 * two, __NV_NOSAT, __NV_E4M3) == 0x7f);
  assert(__nv_cvt_float_to_fp8(232 * two, __NV_NOSAT, __NV_E4M3) == 0x7e);
  assert(__nv_cvt_double_to_fp8(-1e9 * two, __NV_NOSAT, __NV_E5M2) == 0xfc);
  __half2_raw pair = __half2(1, two);
  assert(pair.x == 0x3c00 && pair.y == 0x4000);
  assert(__nv_cvt_halfraw2_to_fp8x2(pair, __NV_NOSAT, __NV_E4M3) == 0x4038);
  assert(__hbeq2(__nv_cvt_fp8x2_to_halfraw2(0x4038, __NV_E4M3), __half2(pair)));
  assert(__high2float(__nv_bfloat162(__nv_bfloat162_raw{0, 0x4000})) == two);
}

__global__ void all_of_them(int *two) {
  complex_numbers(*two);
  extrema(*two);
  raw_values(*two);
  *two = cudaGetErrorName((cudaError_t)(*two - 2))[4];
}

int main() {
  int *two;
  OK(cudaMallocManaged(&two, sizeof *two));
  *two = 2;
  cudaMemLocation device = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost, 0};
  OK(cudaMemAdvise(two, sizeof *two, cudaMemAdviseSetPreferredLocation, device));
  OK(cudaMemPrefetchAsync(two, sizeof *two, device, 0));
  all_of_them<<<1, 1>>>(two);
  OK(cudaMemPrefetchAsync(two, sizeof *two, host, 0));
  OK(cudaDeviceSynchronize());
  CHECK(*two == 'S');
  CHECK(cudaMemPrefetchAsync(two, sizeof *two, cudaMemLocation{}, 0) != cudaSuccess);
}
