// finding: of 'a[0:N]', which the host has changed
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target data map(a[0 : N]) // mapped
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < N; i++) a[i] = round;
#pragma omp target update to(a[0 : N]) if (fixed || round == 0)
#pragma omp target
    for (int i = 0; i < N; i++) a[i] += 10; // trips
  }
  CHECK(!fixed || a[5] == 11);
}
