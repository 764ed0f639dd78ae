// note: 50 allocations (5000 bytes) are never freed
#include "twin.h"
#include <omp.h>

PROGRAM {
  for (int step = 0; step < 50; step++) {
    void *scratch = omp_target_alloc(N, 0); // mapped
    if (fixed) omp_target_free(scratch, 0);
  }
}
