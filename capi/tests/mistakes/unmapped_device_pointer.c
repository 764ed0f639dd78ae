// finding: uses 'a[0:N]' after it was unmapped
#include "twin.h"

PROGRAM {
  int *a = numbers(N), *there, seen;
#pragma omp target enter data map(to : a[0 : N]) if (fixed)
#pragma omp target data map(to : a[0 : N]) use_device_ptr(a) // mapped
  there = a;
#pragma omp target is_device_ptr(there) map(from : seen)
  seen = there[9]; // trips
  CHECK(seen == 9);
}
