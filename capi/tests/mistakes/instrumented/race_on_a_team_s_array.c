// finding: of 'tile', which thread
#include "../twin.h"
#include <omp.h>

PROGRAM {
  int *a = numbers(N);
#pragma omp target teams num_teams(2) map(a[0 : N])
  {
    int tile[4] = {};
#pragma omp parallel num_threads(4)
    {
      int own = omp_get_thread_num();
      tile[own] = own + 1; // races
      if (fixed) {
#pragma omp barrier
      }
      a[4 * omp_get_team_num() + own] = tile[own > 0 ? own - 1 : 0]; // races
    }
  }
}
