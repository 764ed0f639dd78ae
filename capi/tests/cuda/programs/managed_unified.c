// Unified shared memory works on any GPU, for a program that keeps to managed memory.
#include "check.h"
#include <omp.h>

#pragma omp requires unified_shared_memory

void *llvm_omp_target_alloc_shared(size_t, int);

int main(void) {
  int *p = llvm_omp_target_alloc_shared(2 * sizeof *p, 0);
  CHECK(p);
  p[0] = p[1] = 0;
#pragma omp target
  p[0] = !omp_is_initial_device();
#pragma omp target map(to : p[0 : 2])
  p[1] = 2;
  CHECK(p[0] == 1 && p[1] == 2);
}
