// Atomics of the system's scope, warp reductions, and loads that see another block's write.
#include <cuda_runtime.h>

#include "../common.h"

template <class T> __global__ void integers(T *cells) {
  T lane = threadIdx.x;
  atomicAdd_system(cells, lane), atomicSub_system(cells + 1, lane);
  atomicMin_system(cells + 2, lane - 5), atomicMax_system(cells + 3, lane - 5);
  atomicOr_system(cells + 4, lane), atomicXor_system(cells + 5, lane + 1);
  atomicAnd_system(cells + 6, lane), atomicExch_system(cells + 7, 9);
  atomicCAS_system(cells + 8, lane, 77);
}

template <class T> void check_integers() {
  T *cells = to_device(std::vector<T>(9, 3));
  integers<<<1, 32>>>(cells);
  const bool is_signed = T(-1) < T(0);
  const T least = is_signed ? -5 : 0, most = is_signed ? 26 : -1;
  CHECK(to_host(cells, 9) == std::vector<T>({499, T(-493), least, most, 31, 35, 0, 9, 77}));
}

__global__ void others(unsigned *cells, double *sum) {
  const int lane = threadIdx.x;
  atomicInc_system(cells, 9), atomicDec_system(cells + 1, 9);
  atomicInc(cells + 2, 6), atomicDec(cells + 3, 6);
  atomicAdd_system(sum, 0.5);
  const unsigned folded[] = {__reduce_add_sync(~0u, unsigned(lane)),
                             unsigned(__reduce_min_sync(~0u, lane - 5)),
                             __reduce_max_sync(~0u, unsigned(lane - 5))};
  if (lane < 3) cells[4 + lane] = folded[lane];
}

__global__ void hand_over(int *flag, double2 *value) {
  if (blockIdx.x == 0) {
    __stcg(value, make_double2(1, 2));
    __threadfence();
    __stcg(flag, 1);
    return;
  }
  while (!__ldcg(flag)) {
  }
  __threadfence();
  value[blockIdx.x] = __ldcv(value);
}

int main() {
  check_integers<int>(), check_integers<unsigned>(), check_integers<unsigned long long>();
  unsigned *cells = zeros<unsigned>(7);
  double *sum = zeros<double>(1);
  others<<<1, 32>>>(cells, sum);
  CHECK(to_host(cells, 7) == std::vector<unsigned>({2, 8, 4, 3, 496, -5u, -1u}));
  CHECK(to_host(sum, 1)[0] == 16);
  double2 *values = zeros<double2>(8);
  hand_over<<<8, 1>>>(zeros<int>(1), values);
  for (double2 value : to_host(values, 8)) CHECK(value.x == 1 && value.y == 2);
}
