// finding: the copy of 'a[0:count]' writes 1200 bytes past the end of its allocation on the host
#include "twin.h"

PROGRAM {
  int *a = numbers(N), count = fixed ? N : N * sizeof *a;
#pragma omp target map(from : a[0 : count]) // trips
  for (int i = 0; i < count; i++) a[i] = 1;
}
