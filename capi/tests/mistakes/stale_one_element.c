// finding: of 'a[0:n]', which the host has changed
#include "twin.h"

PROGRAM {
  int n = 1 << 20, *a = numbers(n), *b = numbers(n);
#pragma omp target data map(to : a[0 : n]) map(from : b[0 : n]) // mapped
  {
    a[777777] = -1;
#pragma omp target update to(a[777777 : 1]) if (fixed)
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) b[i] = 2 * a[i]; // trips
  }
  CHECK(!fixed || b[777777] == -2);
}
