// finding: uses 'a[0:N]' after it was unmapped
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target enter data map(to : a[0 : N]) // mapped
#pragma omp target exit data map(from : a[0 : N]) if (!fixed)
#pragma omp target
  a[4] = 40; // trips
#pragma omp target exit data map(from : a[0 : N])
  CHECK(!fixed || a[4] == 40);
}
