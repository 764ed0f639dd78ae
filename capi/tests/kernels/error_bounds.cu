// error_bounds [COUNT]: each function that has a version for vectors is within the bound that
// CUDA's manual gives, in units in the last place, and one thread gets what many do.
#include <cuda_runtime.h>

#include <limits>
#include <random>

#include "common.h"

size_t count = 20000;

template <class T, class Function>
__global__ void apply(T *x, const T *y, size_t n, Function function) {
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i < n) x[i] = function(x[i], y[i]);
}

template <class T> std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  static std::mt19937_64 random;
  std::vector<T> all = {0,
                        -(T)0,
                        1,
                        -1,
                        INFINITY,
                        -INFINITY,
                        NAN,
                        Limits::max(),
                        Limits::min(),
                        Limits::denorm_min()};
  while (all.size() < count) {
    double fraction = std::generate_canonical<double, 53>(random), scales[] = {2, 2, 12, 110, 800};
    int exponent = random() % (Limits::max_exponent * 2 + 20) - Limits::max_exponent - 20,
        kind = random() % 7;
    double size = kind < 5 ? fraction * scales[kind]
                           : ldexp(1 + fraction, kind == 5 ? exponent : exponent % 20);
    all.push_back(random() % 3 ? size : -size);
  }
  return all;
}

template <class T, class Function, class Exact>
void check(const char *name, int bound, Function function, Exact exact) {
  auto x = arguments<T>(), y = arguments<T>();
  T *many = to_device(x), *one = to_device(x), *second = to_device(y);
  apply<<<blocks_for(count, 256), 256>>>(many, second, count, function);
  apply<<<1000, 1>>>(one, second, 1000, function);
  auto got = to_host(many, count), alone = to_host(one, 1000);
  for (size_t i = 0; i < count; i++) {
    T wanted = exact((long double)x[i], (long double)y[i]), nearest = got[i];
    for (int step = 0; step < bound; step++) nearest = std::nextafter(nearest, wanted);
    if (nearest != wanted && !(std::isnan(got[i]) && std::isnan(wanted)))
      fprintf(stderr, "%s(%a, %a) is %a, not %a\n", name, x[i], y[i], got[i], wanted), _Exit(99);
    CHECK(i >= 1000 || alone[i] == got[i] || std::isnan(got[i]));
  }
  OK(cudaFree(many));
  OK(cudaFree(second));
}

#define CHECK_AS(T, bound, call, exact)                                                            \
  check<T>(                                                                                        \
      #call, bound, [] __device__(T x, T y) { return call; },                                      \
      [](long double x, long double y) { return exact; })
#define ONE(name, T, bound) CHECK_AS(T, bound, name(x), name##l(x))
#define TWO(name, T, bound) CHECK_AS(T, bound, name(x, y), name##l(x, y))

int main(int argc, char **argv) {
  if (argc > 1) count = atol(argv[1]);
  ONE(exp, float, 2), ONE(exp, double, 1);
  ONE(log, float, 1), ONE(log, double, 1);
  ONE(exp2, float, 2);
  ONE(exp10, float, 2), ONE(exp10, double, 1);
  ONE(expm1, float, 1);
  ONE(log2, float, 1);
  ONE(log10, float, 2);
  ONE(log1p, float, 1);
  ONE(sin, float, 2), ONE(sin, double, 2);
  ONE(cos, float, 2), ONE(cos, double, 2);
  ONE(tan, float, 4), ONE(tan, double, 2);
  ONE(asin, float, 2), ONE(asin, double, 2);
  ONE(acos, float, 2), ONE(acos, double, 2);
  ONE(atan, float, 2), ONE(atan, double, 2);
  ONE(sinh, float, 3), ONE(sinh, double, 2);
  ONE(cosh, float, 2);
  ONE(tanh, float, 2);
  ONE(asinh, float, 3), ONE(asinh, double, 3);
  ONE(acosh, float, 4), ONE(acosh, double, 3);
  ONE(atanh, float, 3), ONE(atanh, double, 2);
  ONE(erf, float, 2), ONE(erf, double, 2);
  ONE(erfc, float, 4), ONE(erfc, double, 5);
  ONE(cbrt, float, 1);
  TWO(atan2, float, 3), TWO(atan2, double, 2);
  TWO(pow, float, 4), TWO(pow, double, 2);
  TWO(hypot, float, 3), TWO(hypot, double, 2);
  CHECK_AS(float, 2, rsqrtf(x), 1 / sqrtl(x));
}
