// A device's settings also hold for OpenMP's own regions there.
#include <offload.h>

#include "check.h"

int main(void) {
  int size = 0;
  omp_set_num_threads_target(TARGET_MIC, 1, 7);
#pragma omp target parallel device(1) map(from : size)
#pragma omp single
  size = omp_get_num_threads();
  CHECK(size == 7);
}
