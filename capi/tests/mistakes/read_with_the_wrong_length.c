// finding: reads past the end of 'a[0:count]'
#include "twin.h"

PROGRAM {
  int n = 50000, *a = numbers(n), count = fixed ? n : n - 3000, most = 0;
#pragma omp target teams distribute parallel for map(to : a[0 : count]) reduction(max : most) // mapped
  for (int i = 0; i < n; i++) most = a[i] > most ? a[i] : most; // trips
  CHECK(!fixed || most == n - 1);
}
