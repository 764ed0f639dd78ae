// finding: writes past the end of 'a[0:N]', at byte 400 of 400
#include "twin.h"

PROGRAM {
  int *a = numbers(N + 1);
#pragma omp target map(a[0 : N])                 // mapped
  for (int i = 0; i < N + !fixed; i++) a[i] = i; // trips
}
