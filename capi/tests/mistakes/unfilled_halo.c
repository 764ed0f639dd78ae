// finding: of 'u[0:n]', which was never filled
#include "twin.h"

PROGRAM {
  int n = 5000;
  double *u = malloc(n * sizeof *u), *v = calloc(n, sizeof *v);
#pragma omp target data map(alloc : u[0 : n]) map(v[0 : n]) // mapped
  {
#pragma omp target
    for (int i = 0; i < n - !fixed; i++) u[i] = i;
#pragma omp target
    for (int i = 1; i < n - 1; i++) v[i] = u[i + 1] - u[i - 1]; // trips
  }
  CHECK(!fixed || v[n - 2] == 2);
}
