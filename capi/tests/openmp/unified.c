// Under unified shared memory a kernel uses the host's own data, unless a map says `close`.
#include "check.h"
#include <omp.h>
#pragma omp requires unified_shared_memory

int global = 1;
#pragma omp declare target enter(global)

int main(void) {
  int local = 1, *unmapped = &local, *seen;
  global = 2;
#pragma omp target
  *unmapped += global++;
  CHECK(local == 3 && global == 3);
#pragma omp target map(close, tofrom : local) map(from : seen)
  seen = &local, local++;
  CHECK(seen != &local && local == 4);
  // All the host's memory counts as present.
#pragma omp target map(present, tofrom : local)
  local++;
#pragma omp target update to(present : local)
#pragma omp target exit data map(present, release : local)
  CHECK(local == 5);
}
