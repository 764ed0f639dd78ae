// finding: reads byte 0 of 'a[0:N]', which the host has changed
#include "twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
#pragma omp target data map(to : a[0 : N]) // mapped
  {
    for (int i = 0; i < N; i++) a[i] = 1;
#pragma omp target update to(a[0 : N]) if (fixed)
#pragma omp target map(sum)
    for (int i = 0; i < N; i++) sum += a[i]; // trips
  }
  CHECK(!fixed || sum == N);
}
