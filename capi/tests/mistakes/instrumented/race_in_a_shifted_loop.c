// finding: of 'a[0:N]', which
#include "../twin.h"

PROGRAM {
  int *a = numbers(N), *b = numbers(N);
#pragma omp target teams distribute parallel for map(a[0 : N], b[0 : N]) num_teams(1) // mapped
  for (int i = 1; i < N; i++) a[i] = (fixed ? b : a)[i - 1] + 7; // trips
}
