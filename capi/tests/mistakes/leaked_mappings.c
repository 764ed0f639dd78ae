// note: 50 mappings of 'a[0:N]' (20000 bytes) are left at exit
#include "twin.h"

PROGRAM {
  for (int step = 0; step < 50; step++) {
    int *a = numbers(N);
#pragma omp target enter data map(to : a[0 : N]) // mapped
#pragma omp target exit data map(delete : a[0 : N]) if (fixed)
  }
}
