// finding: Use `map(always, to: a[0:N])`
#include "twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
#pragma omp target enter data map(to : a[0 : N]) // mapped
  a[0] = 50;
#pragma omp target enter data map(always, to : a[0 : N]) if (fixed)
#pragma omp target map(to : a[0 : N]) map(sum)
  for (int i = 0; i < N; i++) sum += a[i]; // trips
#pragma omp target exit data map(delete : a[0 : N])
  CHECK(!fixed || sum == 5000);
}
