// finding: a copy back overwrites byte 8 of 'a[0:N]'
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target data map(a[0 : N]) // mapped, trips
  {
#pragma omp target
    for (int i = 0; i < N; i++) a[i] *= 2;
    a[2] = -1;
#pragma omp target update to(a[2 : 1]) if (fixed)
  }
  CHECK(!fixed || a[2] == -1);
}
