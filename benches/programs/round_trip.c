// What a device costs whatever it computes.
//
//   round_trip   prints the nanoseconds for an empty kernel, and for 64 MiB in and out
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 15, KERNELS = 5000, SIZE = 64 << 20 };

static int compare(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(double *times) {
  qsort(times, ROUNDS, sizeof *times, compare);
  return times[ROUNDS / 2] * 1e9;
}

int main(void) {
  double kernels[ROUNDS], copies[ROUNDS];
  char *bytes = memset(malloc(SIZE), 0, SIZE);
  for (int round = 0; round < ROUNDS; round++) {
    double start = omp_get_wtime();
    for (int i = 0; i < KERNELS; i++) {
#pragma omp target
      {}
    }
    kernels[round] = (omp_get_wtime() - start) / KERNELS, start = omp_get_wtime();
#pragma omp target map(tofrom : bytes[0 : SIZE])
    bytes[SIZE - 1] += !omp_is_initial_device();
    copies[round] = omp_get_wtime() - start;
  }
  if (bytes[SIZE - 1] != ROUNDS) return fputs("wrong result\n", stderr), 1;
  printf("%.1f %.1f\n", median(kernels), median(copies));
}
