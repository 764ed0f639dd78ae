// Radioactive decay in a million cells, with one mistake and one waste: see docs/diagnostics.md.
#include <stdio.h>

enum { CELLS = 1 << 20 };
static double amount[CELLS], rate[CELLS];

int main(void) {
  double dt = 0.1;
  for (int i = 0; i < CELLS; i++) amount[i] = 1, rate[i] = 0.01 * (i % 7);
#pragma omp target data map(amount) map(to : dt)
  for (int step = 0; step < 100; step++) {
    if (step == 50) dt = 0.2;
#pragma omp target teams distribute parallel for map(to : rate, dt)
    for (int i = 0; i < CELLS; i++) amount[i] -= dt * rate[i] * amount[i];
  }
  printf("%.4f\n", amount[1]);
}
