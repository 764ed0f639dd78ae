// finding: reads byte 0 of 'a[0:N]', which was never filled
#include "twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
#pragma omp target data map(alloc : a[0 : N]) // mapped
  {
#pragma omp target update to(a[0 : N]) if (fixed)
#pragma omp target map(sum)
    for (int i = 0; i < N; i++) sum += a[i]; // trips
  }
  CHECK(!fixed || sum == 4950);
}
