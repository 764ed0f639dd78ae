// finding: the host reads byte 28 of 'a[0:N]', whose newer value is on the device
#include "../twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
#pragma omp target data map(a[0 : N]) // mapped
  for (int step = 0; step < 3; step++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) a[i]++;
#pragma omp target update from(a[7 : 1]) if (fixed)
    sum += a[7]; // trips
  }
  CHECK(sum == (fixed ? 27 : 21));
}
