// finding: reads the host's own memory, which a GPU cannot reach
#include "../twin.h"

PROGRAM {
  struct {
    int *values, first;
  } list = {numbers(N)};
#pragma omp target data map(list)
#pragma omp target data map(to : list.values[0 : N]) if (fixed)
#pragma omp target
  list.first = list.values[1]; // trips
  CHECK(list.first == 1);
}
