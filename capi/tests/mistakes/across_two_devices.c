// finding: a copy back overwrites byte 0 of 'a[first:count]'
#include "twin.h"

// Each device does half of the work, but copies all of the array back.
PROGRAM {
  int *a = numbers(N), count = fixed ? N / 2 : N;
  for (int device = 0; device < 2; device++) {
    int first = fixed ? device * N / 2 : 0;
#pragma omp target enter data map(to : a[first : count]) device(device) // mapped
#pragma omp target device(device) map(a[first : 0])
    for (int i = device * N / 2; i < (device + 1) * N / 2; i++) a[i] += N;
  }
  for (int device = 0; device < 2; device++) {
    int first = fixed ? device * N / 2 : 0;
#pragma omp target exit data map(from : a[first : count]) device(device) // trips
  }
  CHECK(!fixed || (a[0] == N && a[N - 1] == 2 * N - 1));
}
