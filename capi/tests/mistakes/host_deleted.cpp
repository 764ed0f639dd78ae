// note: the host memory of 'a[0:N]' is freed, and stays mapped
#include "twin.h"

PROGRAM {
  int *a = new int[N]();
#pragma omp target enter data map(to : a[0 : N]) // mapped
#pragma omp target exit data map(delete : a[0 : N]) if (fixed)
  delete[] a; // trips
  CHECK(!fflush(stdout));
}
