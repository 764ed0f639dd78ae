// Directed rounding, against the host's own in each mode.
#include <cuda_runtime.h>

#include <cfenv>
#include <limits>

#include "../common.h"

enum { Count = 4096, Results = 7 };

#define RESULTS(letter, fused, name, way)                                                          \
  {__##letter##add_##way(x, y), __##letter##sub_##way(x, y), __##letter##mul_##way(x, y),          \
   __##letter##div_##way(x, y), __##letter##sqrt_##way(x),   __##fused##_##way(x, y, z),           \
   __ll2##name##_##way(whole)}
#define KERNEL(T, ...)                                                                             \
  __global__ void compute(T *out, const T *in, const long long *wholes) {                          \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                                                 \
    T x = in[i], y = in[Count + i], z = in[2 * Count + i];                                         \
    long long whole = wholes[i];                                                                   \
    T all[3][Results] = {RESULTS(__VA_ARGS__, T, rz), RESULTS(__VA_ARGS__, T, ru),                 \
                         RESULTS(__VA_ARGS__, T, rd)};                                             \
    memcpy(out + i * 3 * Results, all, sizeof all);                                                \
  }
KERNEL(float, f, fmaf)
KERNEL(double, d, fma)

template <class T> void check() {
  using Limits = std::numeric_limits<T>;
  const T edges[] = {
      0, 1, -1, 3, Limits::max(), -Limits::max(), Limits::min(), Limits::denorm_min(), INFINITY};
  auto digits = noise<unsigned>(6 * Count, 1 << 24);
  std::vector<T> in(3 * Count);
  std::vector<long long> wholes(Count, LLONG_MAX);
  for (int i = 0; i < 3 * Count; i++) {
    unsigned high = digits[2 * i], low = digits[2 * i + 1];
    in[i] = low % 8 ? ldexp((high - 8e6) / (low + 1.5), low % 61 - 30) : edges[high % 9];
    if (i % Count) wholes[i % Count] = (long long)((uint64_t)high << 40 | low) >> low % 40;
  }
  T *out = zeros<T>(Count * 3 * Results);
  compute<<<Count / 64, 64>>>(out, to_device(in), to_device(wholes));
  auto got = to_host(out, Count * 3 * Results);
  const int modes[] = {FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  for (int i = 0; i < 3 * Count; i++) {
    fesetround(modes[i % 3]);
    volatile T x = in[i / 3], y = in[Count + i / 3], z = in[2 * Count + i / 3];
    volatile long long whole = wholes[i / 3];
    volatile T wanted[] = {x + y, x - y, x * y, x / y, std::sqrt(x), std::fma(x, y, z), (T)whole};
    fesetround(FE_TONEAREST);
    for (int k = 0; k < Results; k++) {
      T own = got[i * Results + k], right = wanted[k];
      if (memcmp(&own, &right, sizeof own) && !(std::isnan(own) && std::isnan(right)))
        fprintf(stderr, "operation %d, way %d of %a %a %a: %a, not %a\n", k, i % 3, x, y, z, own,
                right),
            _Exit(99);
    }
  }
}

int main() { check<float>(), check<double>(); }
