// finding: the host memory of 'first[0:N]' was freed
#include "twin.h"

PROGRAM {
  int *volatile first = numbers(N), seen;
#pragma omp target enter data map(to : first[0 : N]) // mapped
#pragma omp target exit data map(delete : first[0 : N]) if (fixed)
  free(first);
  int *second = numbers(N);
  second[9] = 90;
#pragma omp target map(to : second[0 : N]) map(from : seen) // trips
  seen = second[9];
  CHECK(!fixed || seen == 90);
}
