// A region keeps to its own thread_limit, wherever it is launched from, and leaves none behind.
#include "check.h"
#include <omp.h>

#pragma omp begin declare target
static int team_size(void) {
  int size = 0;
#pragma omp parallel num_threads(6)
#pragma omp single
  size = omp_get_num_threads();
  return size;
}
#pragma omp end declare target

static void check(int limit) {
  int told = 0, size = 0, later = 0, unlimited = 0, in_team = 0;
#pragma omp target thread_limit(limit) map(from : told, size)
  told = omp_get_thread_limit(), size = team_size();
#pragma omp target thread_limit(limit + 1) map(from : later) nowait
  later = team_size();
#pragma omp taskwait
#pragma omp target parallel thread_limit(limit) num_threads(6) map(from : in_team)
  if (omp_get_thread_num() == 0) in_team = omp_get_num_threads();
#pragma omp target map(from : unlimited)
  unlimited = team_size();
  CHECK(told == limit && size == limit && later == limit + 1 && in_team == limit && unlimited == 6);
}

int main(void) {
  check(3);
#pragma omp parallel num_threads(2)
  check(2 + omp_get_thread_num());
}
