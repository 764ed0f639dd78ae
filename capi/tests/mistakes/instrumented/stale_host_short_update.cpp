// finding: of 'p[0:N]', whose newer value is on the device
#include "../twin.h"
#include <numeric>
#include <vector>

PROGRAM {
  std::vector<int> values(N), copy(N);
  int *p = values.data();
#pragma omp target enter data map(to : p[0 : N]) // mapped
#pragma omp target teams distribute parallel for
  for (int i = 0; i < N; i++) p[i] = 1;
#pragma omp target update from(p[0 : fixed ? N : N / 2])
  int sum = std::accumulate(values.begin(), values.end(), 0); // trips
#pragma omp target exit data map(delete : p[0 : N])
  CHECK(sum == (fixed ? N : N / 2));
}
