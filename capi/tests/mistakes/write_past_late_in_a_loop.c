// finding: writes past the end of 'bins[0:8]', at byte 32 of 32
#include "twin.h"

PROGRAM {
  int *bins = numbers(9);
  for (int i = 0; i < 500; i++) {
    int bin = i == 400 && !fixed ? 8 : i % 8;
#pragma omp target map(bins[0 : 8]) // mapped, trips
    bins[bin] = i; // trips
  }
}
