// finding: of 'scale', which the host has changed
#include "twin.h"

int scale = 1;
#pragma omp declare target(scale)

PROGRAM {
  int result;
  scale = 3;
#pragma omp target update to(scale) if (fixed)
#pragma omp target map(from : result)
  result = 7 * scale; // trips
  CHECK(!fixed || result == 21);
}
