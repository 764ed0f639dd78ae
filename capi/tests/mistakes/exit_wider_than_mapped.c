// finding: `exit data` names 400 bytes of 'a[0:fixed ? N / 2 : N]', of which only 200 are mapped
#include "twin.h"

PROGRAM {
  int *a = numbers(N);
#pragma omp target enter data map(to : a[0 : N / 2]) // mapped
#pragma omp target exit data map(release : a[0 : fixed ? N / 2 : N]) // trips
}
