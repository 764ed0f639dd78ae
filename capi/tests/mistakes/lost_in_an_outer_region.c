// finding: what a kernel wrote to 'a[0:N]' never reaches the host
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target data map(to : a[0 : N]) // mapped
  {
#pragma omp target map(from : a[0 : N]) // trips
    for (int i = 0; i < N; i++) a[i] = -i;
#pragma omp target update from(a[0 : N]) if (fixed)
  }
  CHECK(!fixed || a[3] == -3);
}
