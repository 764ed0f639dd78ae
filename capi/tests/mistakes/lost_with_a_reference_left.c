// finding: never reaches the host before the program ends
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target enter data map(to : a[0 : N]) // mapped
#pragma omp target enter data map(to : a[0 : N]) if (!fixed)
#pragma omp target
  a[0] = 5;
#pragma omp target exit data map(from : a[0 : N]) // trips
  CHECK(!fixed || a[0] == 5);
}
