// Large copies to and from a GPU: OpenMP's, beside the driver's own from pinned memory.
//
//   bandwidth MIB   prints gigabytes per second
#include "../../capi/tests/cuda/driver.h"
#include <omp.h>
#include <string.h>

enum { ROUNDS = 5 };
static size_t size;
static char *there;

static void by_driver(char *here, int is_up) {
  if (is_up)
    DRIVER(cuMemcpyHtoDAsync_v2, there, here, size, NULL);
  else
    DRIVER(cuMemcpyDtoHAsync_v2, here, there, size, NULL);
  DRIVER(cuStreamSynchronize, NULL);
}

static void by_openmp(char *here, int is_up) {
  int host = omp_get_initial_device();
  CHECK(is_up ? !omp_target_memcpy(there, here, size, 0, 0, 0, host)
              : !omp_target_memcpy(here, there, size, 0, 0, host, 0));
}

static void report(const char *name, void (*copy)(char *, int), char *here) {
  static char mark;
  double best[2] = {1e9, 1e9};
  for (int round = 0; round < ROUNDS; round++) {
    memset(here, ++mark, size);
    for (int is_up = 1; is_up >= 0; is_up--) {
      double start = omp_get_wtime();
      copy(here, is_up);
      double seconds = omp_get_wtime() - start;
      if (seconds < best[is_up]) best[is_up] = seconds;
      if (is_up) here[size - 1] = 0;
    }
    CHECK(here[size - 1] == mark);
  }
  printf("%s %.1f up, %.1f down; ", name, size / best[1] / 1e9, size / best[0] / 1e9);
}

int main(int argc, char **argv) {
  void *context, *pinned;
  CHECK(argc == 2 && (size = (size_t)atol(argv[1]) << 20));
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host && (there = omp_target_alloc(size, 0)));
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  DRIVER(cuCtxSetCurrent, context);
  DRIVER(cuMemHostAlloc, &pinned, size, 0);
  report("driver, pinned", by_driver, pinned);
  report("OpenMP, pinned", by_openmp, pinned);
  report("OpenMP, pageable", by_openmp, malloc(size));
  puts("GB/s");
}
