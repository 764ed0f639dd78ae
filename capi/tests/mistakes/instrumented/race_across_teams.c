// finding: `critical`, locks and barriers do not reach across teams
#include "../twin.h"

PROGRAM {
  int count = 0;
#pragma omp target teams distribute parallel for map(count) num_teams(fixed ? 1 : 4) // mapped
  for (int i = 0; i < N; i++) {
#pragma omp critical
    count += i + 1; // trips
  }
}
