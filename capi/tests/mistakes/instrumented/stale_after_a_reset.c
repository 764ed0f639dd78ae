// finding: a kernel reads byte 0 of 'sum', which the host has changed
#include "../twin.h"

PROGRAM {
  int sum = 0;
#pragma omp target data map(to : sum) // mapped
  for (int step = 0; step < 2; step++) {
    // The host's value stays the one that was last sent.
    *(volatile int *)&sum = 0;
#pragma omp target update to(sum) if (fixed)
#pragma omp target map(alloc : sum)
    sum += 3; // trips
  }
}
