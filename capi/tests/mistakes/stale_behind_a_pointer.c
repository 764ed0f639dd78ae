// finding: of 'v.data[0:N]', which the host has changed
#include "twin.h"

PROGRAM {
  struct { int n, *data; } v = {N, numbers(N)};
  int seen;
#pragma omp target enter data map(to : v, v.data[0 : N]) // mapped
  v.data[9] = 90;
#pragma omp target update to(v.data[0 : N]) if (fixed)
#pragma omp target map(from : seen)
  seen = v.data[9]; // trips
#pragma omp target exit data map(delete : v.data[0 : N], v)
  CHECK(!fixed || seen == 90);
}
