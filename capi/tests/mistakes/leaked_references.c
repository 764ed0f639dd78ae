// note: 1 mapping of 'a[0:N]' (400 bytes) is left at exit, with 3 references that are never released
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target data map(to : a[0 : N])
  for (int step = 0; step < 3; step++) {
#pragma omp target enter data map(alloc : a[0 : N]) // mapped
#pragma omp target data map(alloc : a[0 : N])
    {
    }
#pragma omp target exit data map(release : a[0 : N]) if (fixed)
  }
}
