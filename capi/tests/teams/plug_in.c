// Offloading that is loaded after libomp has started. Its kernels call the library of threaded.c.
#include "check.h"
#include <omp.h>
#include <unistd.h>

#pragma omp begin declare target
int library_threads(int *trips);
#pragma omp end declare target

// The caller's own task, in an object without kernels, depends on this one.
void start(int *result) {
#pragma omp target nowait map(result[ : 1]) depend(out : result[0])
  usleep(20000), *result = omp_get_num_procs();
}

void call_the_library(void) {
  int threads = 0, trips = 0;
#pragma omp target teams distribute reduction(+ : threads, trips)
  for (int i = 0; i < 8; i++) threads += library_threads(&trips);
  CHECK(threads == 24 && trips == 800);
}
