// Relaxes a line between two fixed ends, with OpenACC.
//
//   gcc -O2 -g -fopenacc jacobi.c -o jacobi && davit run ./jacobi
#include <stdio.h>

enum { CELLS = 17, STEPS = 2000 };
static double now[CELLS], next[CELLS];

int main(void) {
  now[CELLS - 1] = 1;
#pragma acc data copy(now) create(next)
  for (int step = 0; step < STEPS; step++) {
#pragma acc parallel loop present(now, next)
    for (int i = 1; i < CELLS - 1; i++) next[i] = (now[i - 1] + now[i + 1]) / 2;
#pragma acc parallel loop present(now, next)
    for (int i = 1; i < CELLS - 1; i++) now[i] = next[i];
  }
  double middle = now[CELLS / 2];
  printf("the middle has reached %.3f\n", middle);
  return middle < 0.499 || middle > 0.501;
}
