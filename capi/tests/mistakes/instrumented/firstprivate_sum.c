// note: 'sum' is `firstprivate`
#include "../twin.h"

PROGRAM {
  int *a = numbers(N), sum = 0;
  if (fixed) {
#pragma omp target map(to : a[0 : N]) map(sum)
    for (int i = 0; i < N; i++) sum += a[i];
  } else {
#pragma omp target map(to : a[0 : N])
    for (int i = 0; i < N; i++) sum += a[i]; // trips
  }
  CHECK(sum == 4950 * fixed);
}
