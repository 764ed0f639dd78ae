// Cools a rod until it has settled, but never sees that it has.
// docs/diagnostics.md finds the mistake.
#include <stdio.h>

enum { CELLS = 1000 };

int main(void) {
  double heat[CELLS] = {100}, change = 1;
  int step = 0;
#pragma omp target data map(heat, change)
  for (; step < 50 && change > 1e-3; step++) {
#pragma omp target map(change)
    change = heat[0] /= 2;
  }
  printf("%d steps\n", step);
}
