// finding: of 'step', which the host has changed
#include "twin.h"

PROGRAM {
  struct { double size; } step = {1};
  double time = 0;
#pragma omp target data map(to : step) map(time) // mapped
  for (int i = 0; i < 5000; i++) {
    if (i == 4000) step.size = 2;
#pragma omp target update to(step) if (fixed && i == 4000)
#pragma omp target map(alloc : time)
    time += step.size; // trips
  }
  CHECK(!fixed || time == 6000);
}
