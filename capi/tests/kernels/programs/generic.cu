// Templates, lambdas, virtual functions, and arguments of every shape.
#include <cuda_runtime.h>

#include <complex>

#include "../common.h"

template <class F> __global__ void for_each(int n, F f) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) f(i);
}

struct Shape {
  __device__ virtual int area() const = 0;
};
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
__device__ __attribute__((noinline)) int area_of(const Shape &shape) { return shape.area(); }
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

struct Empty {};
struct alignas(32) Table {
  char tag;
  double cells[70];
};

namespace {
// Each thread has its own copy of an argument.
__global__ void mixed(bool yes, Empty, signed char small, Table table, short middle, double real,
                      int3 three, double *out) {
  table.cells[threadIdx.x] += 100, three.x += threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = yes + small + middle + real + three.x + three.z + table.tag +
                     table.cells[threadIdx.x] + table.cells[threadIdx.x + 1];
}
} // namespace

template <class T> __device__ T scale = T(3);

int main() {
  const int n = 20;
  int *out = zeros<int>(n), shift = 5;
  for_each<<<2, 16>>>(n, [=] __device__(int i) {
    std::complex<float> turned = std::complex<float>(i, 1) * std::complex<float>(0, 1);
    out[i] = area_of(Square(i)) + fibonacci(i % 3 + 5) * scale<int> + shift + turned.imag();
  });
  auto got = to_host(out, n);
  const int fibonaccis[] = {5, 8, 13};
  for (int i = 0; i < n; i++) CHECK(got[i] == i * i + fibonaccis[i % 3] * 3 + shift + i);

  Table table{9, {}};
  std::iota(table.cells, table.cells + 70, 0);
  double *sums = zeros<double>(64);
  mixed<<<1, 64>>>(true, {}, -3, table, -300, 0.5, make_int3(1, 2, 3), sums);
  auto all = to_host(sums, 64);
  for (int t = 0; t < 64; t++) CHECK(all[t] == 1 - 3 - 300 + 0.5 + 4 + t + 9 + 100 + 2 * t + 1);
}
