// finding: writes past the end of 'm[0:rows * n]'
#include "twin.h"

PROGRAM {
  int n = 2000, rows = 3 + fixed, *m = numbers(4 * n);
#pragma omp target teams distribute parallel for map(m[0 : rows * n]) // mapped
  for (int row = 0; row < 4; row++) m[row * n + 1500] = 0;            // trips
}
