// finding: reads 4 bytes past the end of its allocation on the host, which has 400 bytes
#include "twin.h"

int table[N] = {1};

PROGRAM {
  int *p = table + 1, first;
#pragma omp target map(to : p[0 : N - fixed]) map(from : first) // trips
  first = p[0];
  CHECK(first == 0);
}
