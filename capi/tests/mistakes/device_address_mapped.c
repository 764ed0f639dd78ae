// finding: 'p[0:N]' is mapped as the host's data, but is the device's address of an allocation
#include "twin.h"
#include <omp.h>

PROGRAM {
  int *p = omp_target_alloc(N * sizeof *p, 0); // mapped
  if (fixed) {
#pragma omp target is_device_ptr(p)
    p[0] = 1;
  } else {
#pragma omp target map(alloc : p[0 : N]) // trips
    p[0] = 1;
  }
  omp_target_free(p, 0);
}
