// A triad over arrays that stay on the device, so that the kernels are all that counts.
//
//   triad   prints the nanoseconds per kernel
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1 << 23, STEPS = 100 };

int main(void) {
  double *a = calloc(N, sizeof *a), *b = malloc(N * sizeof *b), *c = malloc(N * sizeof *c);
  for (int i = 0; i < N; i++) b[i] = i % 100, c[i] = 2;
  int on_host = 1;
  double seconds;
#pragma omp target data map(tofrom : a[0 : N]) map(to : b[0 : N], c[0 : N])
  {
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
    double start = omp_get_wtime();
    for (int step = 0; step < STEPS; step++) {
#pragma omp target teams distribute parallel for
      for (int i = 0; i < N; i++) a[i] += b[i] + 3 * c[i];
    }
    seconds = omp_get_wtime() - start;
  }
  for (int i = 0; i < N; i++)
    if (on_host || a[i] != STEPS * (i % 100 + 6)) return fputs("wrong result\n", stderr), 1;
  printf("%.1f\n", seconds * 1e9 / STEPS);
}
