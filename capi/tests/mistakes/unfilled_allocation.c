// finding: of an allocation of 400 bytes, which was never filled
#include "twin.h"
#include <omp.h>

PROGRAM {
  int *a = omp_target_alloc(N * sizeof *a, 0), sum = 0; // mapped
  omp_target_memcpy(a, numbers(N), fixed ? N * sizeof *a : N, 0, 0, 0, omp_get_initial_device());
#pragma omp target map(sum) is_device_ptr(a)
  for (int i = 0; i < N; i++) sum += a[i]; // trips
  omp_target_free(a, 0);
  CHECK(!fixed || sum == 4950);
}
