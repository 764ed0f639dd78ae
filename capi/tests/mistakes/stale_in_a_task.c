// finding: of 'a[0:N]', which the host has changed
#include "twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
#pragma omp target enter data map(to : a[0 : N]) // mapped
  a[60] = 0;
#pragma omp target update to(a[0 : N]) if (fixed)
#pragma omp target map(sum) nowait
  for (int i = 0; i < N; i++) sum += a[i]; // trips
#pragma omp taskwait
#pragma omp target exit data map(delete : a[0 : N])
  CHECK(!fixed || sum == 4890);
}
