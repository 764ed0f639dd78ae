// finding: of 'a[0:N]', which was never filled
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
  if (fixed) {
#pragma omp target map(tofrom : a[0 : N])
    for (int i = 0; i < N; i++) a[i] += 1;
  } else {
#pragma omp target map(from : a[0 : N])      // mapped
    for (int i = 0; i < N; i++) a[i] += 1; // trips
  }
  CHECK(!fixed || a[7] == 8);
}
