// finding: the host reads 'a[0:N]' without having waited for an asynchronous copy to it
#include "../twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target map(a[0 : N]) nowait // mapped
  a[7] = 0;
  if (fixed) {
#pragma omp taskwait
  }
  CHECK(a[7] == 0); // trips
#pragma omp taskwait
}
