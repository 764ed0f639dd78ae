// finding: writes 4 bytes before the start of 'a[10:20]'
#include "twin.h"

PROGRAM {
  int *a = numbers(N), first = 9 + fixed;
#pragma omp target map(a[10 : 20]) // mapped
  a[first] = -1;                   // trips
  CHECK(!fixed || a[10] == -1);
}
