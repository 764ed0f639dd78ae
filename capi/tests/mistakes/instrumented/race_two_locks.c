// finding: use `reduction`, `private`, `atomic` or `critical`
#include "../twin.h"
#include <omp.h>

PROGRAM {
  int count = 0;
#pragma omp target parallel num_threads(2) map(count) // mapped
  if (fixed || omp_get_thread_num() == 0) {
#pragma omp critical(one)
    count += 1; // races
  } else {
#pragma omp critical(other)
    count += 2; // races
  }
}
