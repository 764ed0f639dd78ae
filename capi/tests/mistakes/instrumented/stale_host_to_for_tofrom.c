// finding: of 'cells', whose newer value was dropped when it was unmapped
#include "../twin.h"

static struct {
  char flags[3];
  short counts[5];
} cells;

PROGRAM {
#pragma omp target data map(cells) if (fixed)
#pragma omp target map(to : cells) // mapped
  cells.counts[3] = 9;
  CHECK(*(volatile short *)&cells.counts[2] == 0);
  CHECK(*(volatile short *)&cells.counts[3] == 9 * fixed); // trips
}
