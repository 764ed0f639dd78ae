// A pause ends a device's threads, and leaves its data and its use as they were.
#include "check.h"
#include <glob.h>
#include <omp.h>
#include <unistd.h>

static size_t threads(void) {
  glob_t found;
  CHECK(!glob("/proc/self/task/*", 0, NULL, &found));
  size_t count = found.gl_pathc;
  return globfree(&found), count;
}

static int value = 1;

static void add_on_a_worker(void) {
#pragma omp parallel num_threads(2)
#pragma omp master
#pragma omp target map(present, alloc : value) nowait
  value += omp_get_num_threads();
}

int main(void) {
#pragma omp target enter data map(to : value)
  add_on_a_worker();
  size_t before = threads();
  CHECK(omp_pause_resource(omp_pause_soft, 0) == 0);
  // An idle worker would end by itself after ten seconds.
  for (int waits = 0; threads() >= before; waits++) CHECK(waits < 500 && !usleep(10000));
  add_on_a_worker();
  CHECK(omp_pause_resource_all(omp_pause_soft) == 0);
  add_on_a_worker();
  CHECK(omp_pause_resource(omp_pause_soft, -1) == 0);
#pragma omp target exit data map(from : value)
  CHECK(value == 4);
}
