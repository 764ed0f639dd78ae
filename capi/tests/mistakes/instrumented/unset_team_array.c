// finding: reads byte 12 of 'tile', which no thread has set
#include "../twin.h"

PROGRAM {
  int *a = numbers(N), count = fixed ? 4 : 3;
#pragma omp target teams num_teams(1) map(a[0 : N])
  {
    int tile[4];
#pragma omp parallel for
    for (int i = 0; i < count; i++) tile[i] = a[i];
    a[0] = tile[a[3]]; // trips
  }
}
