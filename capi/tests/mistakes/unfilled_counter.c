// finding: of 'hits', which was never filled
#include "twin.h"

PROGRAM {
  int hits = 0;
#pragma omp target data map(from : hits) // mapped
  {
#pragma omp target update to(hits) if (fixed)
#pragma omp target teams distribute parallel for map(alloc : hits)
    for (int i = 0; i < N; i++) {
#pragma omp atomic
      hits++; // trips
    }
  }
  CHECK(!fixed || hits == N);
}
