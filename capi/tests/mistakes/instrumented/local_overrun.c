// finding: reads past the end of 'weights', at byte 20 of 20
#include "../twin.h"

PROGRAM {
  int *a = numbers(N), count = fixed ? 5 : 6;
#pragma omp target teams distribute parallel for map(a[0 : N])
  for (int i = 0; i < N; i++) {
    int weights[5] = {i, 2, 3, 4, 5};
    a[i] = weights[a[i] % count]; // trips
  }
}
