// finding: uses an allocation of 400 bytes after it was freed
#include "twin.h"
#include <omp.h>

PROGRAM {
  int *a = omp_target_alloc(N * sizeof *a, 0); // mapped
  if (!fixed) omp_target_free(a, 0);
#pragma omp target is_device_ptr(a)
  a[0] = 1; // trips
}
