// One of each kind of construct and routine, for a tool to see.
#include "../check.h"
#include <omp.h>

int global[3];
#pragma omp declare target(global)

int main(void) {
  int a[100] = {0}, b[50] = {0}, c[25], *p = calloc(10, sizeof *p);
  struct { int n, *data; } s = {10, p};
  struct { char bytes[2000]; } large = {{1}};
#pragma omp target map(a) map(to : b) map(from : c)
  a[0] = c[0] = b[0] + 1;
#pragma omp target teams num_teams(2) map(b, a) firstprivate(large)
  if (omp_get_team_num() == 0) b[0] = a[0] + large.bytes[0];
#pragma omp target enter data map(to : a) map(alloc : b)
#pragma omp target update to(b[0 : 5], global)
#pragma omp target update from(a[0 : 7])
#pragma omp target data map(p[0 : 10])
#pragma omp target map(always, from : a[0 : 2])
  a[1] = p[1] = 4;
#pragma omp target exit data map(from : a) map(delete : b)
#pragma omp target map(to : s) map(s.data[0 : 10])
  s.data[2] = s.n;
#pragma omp target map(c) nowait
  c[1] = 5;
#pragma omp taskwait
#pragma omp target update to(global) nowait
#pragma omp taskwait
  int *there = omp_target_alloc(64, 0), host = omp_get_initial_device();
  CHECK(!omp_target_memcpy(there, a, 32, 0, 0, 0, host) && !omp_target_memcpy(b, there, 16, 0, 0, host, 0));
  CHECK(!omp_target_associate_ptr(c, there, 64, 0, 0) && !omp_target_disassociate_ptr(c, 0));
  omp_target_free(there, 0);
  CHECK(b[1] == 4 && p[2] == 10 && c[1] == 5);
}
