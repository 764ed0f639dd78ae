// finding: of 'data[0:N]', which the host has changed
#include "twin.h"
#include <vector>

PROGRAM {
  std::vector<float> values(N, 1);
  float *data = values.data(), sum = 0;
#pragma omp target data map(to : data[0 : N]) // mapped
  {
    values.assign(N, 2);
#pragma omp target update to(data[0 : N]) if (fixed)
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < N; i++) sum += data[i]; // trips
  }
  CHECK(!fixed || sum == 2 * N);
}
