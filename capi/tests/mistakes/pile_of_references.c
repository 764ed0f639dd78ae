// finding: 'a[0:N]' has 50 references that are never released
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
  for (int step = 0; step < 50; step++) {
#pragma omp target enter data map(to : a[0 : N]) // mapped, trips
#pragma omp target exit data map(release : a[0 : N]) if (fixed)
  }
}
