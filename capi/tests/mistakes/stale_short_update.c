// finding: reads byte 792 of 'x', which the host has changed
#include "twin.h"

PROGRAM {
  double x[N] = {0}, last = 0;
#pragma omp target data map(to : x) // mapped
  {
    for (int i = 0; i < N; i++) x[i] = i;
#pragma omp target update to(x[0 : N - 1 + fixed])
#pragma omp target map(from : last)
    last = x[N - 1]; // trips
  }
  CHECK(!fixed || last == N - 1);
}
