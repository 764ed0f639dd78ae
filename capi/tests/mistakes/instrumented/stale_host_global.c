// finding: the host reads byte 0 of 'total', whose newer value is on the device
#include "../twin.h"

int total;
#pragma omp declare target(total)

PROGRAM {
#pragma omp target
  total += 5;
#pragma omp target update from(total) if (fixed)
  CHECK(total == 5 * fixed); // trips
}
