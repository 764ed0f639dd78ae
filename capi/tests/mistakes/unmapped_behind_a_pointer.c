// finding: uses 'v.data[0:N]' after it was unmapped
#include "twin.h"

PROGRAM {
  struct { int n, *data; } v = {N, numbers(N)};
  int seen;
#pragma omp target enter data map(to : v, v.data[0 : N]) // mapped
  int *data = v.data;
#pragma omp target exit data map(delete : data[0 : N]) if (!fixed)
#pragma omp target map(from : seen)
  seen = v.data[9]; // trips
  CHECK(seen == 9);
}
