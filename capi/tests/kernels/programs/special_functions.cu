// The inverse error functions, Bessel's, packed integers and inline PTX.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void compute(double *out, unsigned *words, double x, unsigned bytes) {
  double all[] = {erf(erfinv(x)) / x,
                  erfc(erfcinv(x * 1e-200)) / (x * 1e-200),
                  normcdf(normcdfinv(x)) / x,
                  erfcx(x * 100) / 0.018795888861416751,
                  cyl_bessel_i0(x * 10) / 4.8807925858650241,
                  j0(x) / 0.97762624653829609};
  memcpy(out, all, sizeof all);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(words));
  unsigned sum;
  asm volatile("{ .reg .u32 r; .reg .pred p; shfl.sync.up.b32 r|p, %1, %2, 0, -1;"
               "  mov.u32 %0, %%laneid; @p add.u32 %0, r, %0; }"
               : "=&r"(sum)
               : "r"(threadIdx.x * 10), "n"(1));
  asm("bfi.b32 %0, %1, %0, 16, 8;" : "+r"(sum) : "r"(bytes));
  unsigned results[] = {sum,
                        __vaddus4(bytes, bytes),
                        __vabsdiffs2(bytes, 1),
                        __vsadu4(bytes, 0),
                        (unsigned)__dp4a((int)bytes, 0x01010101, 5),
                        __fns(bytes, 0, 3),
                        __vcmpgts4(bytes, 0)};
  memcpy(words + 7 * threadIdx.x, results, sizeof results);
}

int main() {
  double *out = zeros<double>(6);
  unsigned *words = zeros<unsigned>(7 * 32);
  compute<<<1, 32>>>(out, words, 0.3, 0xf0807f01);
  for (double ratio : to_host(out, 6)) CHECK(fabs(ratio - 1) < 1e-12);
  auto got = to_host(words, 7 * 32);
  CHECK(got[0] == 0x10000 && got[7 * 5] == 0x10000 + 45);
  CHECK(got[1] == 0xfffffe02 && got[2] == 0x0f807f00 && got[3] == 496 && got[4] == -11u &&
        got[5] == 9 && got[6] == 0xffff);
}
