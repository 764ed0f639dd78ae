// finding: what a kernel wrote to 'a[0:N]' never reaches the host
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target enter data map(to : a[0 : N]) // mapped
  for (int step = 0; step < 30; step++) {
#pragma omp target map(tofrom : a[0 : N]) // trips
    for (int i = 0; i < N; i++) a[i]++;
  }
#pragma omp target exit data map(from : a[0 : N]) if (fixed)
#pragma omp target exit data map(release : a[0 : N])
  CHECK(!fixed || a[3] == 33);
}
