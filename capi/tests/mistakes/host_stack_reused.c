// finding: since 'local' is still mapped there
#include "twin.h"

__attribute__((noinline)) static int first(int fixed) {
  static int calls;
  int local[4] = {calls++}, *other = local, seen = 0;
  if (calls == 1) {
#pragma omp target enter data map(to : local) // mapped
#pragma omp target exit data map(delete : local) if (fixed)
    return 0;
  }
#pragma omp target map(to : other[0 : 4]) map(from : seen)
  seen = other[0]; // trips
  return seen;
}

PROGRAM {
  first(fixed);
  CHECK(first(fixed) == 1 || !fixed);
}
