// finding: the host memory of 'a[0:N]' is gone
#include "twin.h"
#include <sys/mman.h>

PROGRAM {
  int *a = mmap(NULL, 1 << 24, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), seen;
#pragma omp target enter data map(to : a[0 : N]) // mapped
  for (int i = 0; i < 2; i++) {
    if (i == 1 && !fixed) munmap(a, 1 << 24);
#pragma omp target map(from : seen) // trips
    seen = a[0];
  }
  CHECK(seen == 0);
}
