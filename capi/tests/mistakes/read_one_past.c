// finding: reads past the end of 'a[0:N]'
#include "twin.h"

PROGRAM {
  int *a = numbers(N + 1), *b = numbers(N);
#pragma omp target map(to : a[0 : N]) map(b[0 : N])           // mapped
  for (int i = 0; i < N - fixed; i++) b[i] = a[i + 1] - a[i]; // trips
  CHECK(b[3] == 1);
}
