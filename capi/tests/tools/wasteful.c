// One of each kind of waste, and a loop that has none.
#include "../check.h"

enum { N = 1000 };
static int table[N], spare[N], input[N], state[N], result[N], lean[N];

int main(void) {
  int total = 0;
  for (int step = 0; step < 5; step++) {
#pragma omp target map(to : table) map(total)
    total += table[step] + 1;
  }
#pragma omp target map(to : spare) map(input, total)
  total += input[0];
  for (int step = 0; step < 2; step++) {
#pragma omp target map(state)
    state[0]++;
  }
#pragma omp target data map(to : result, lean)
  for (int step = 0; step < 4; step++) {
    lean[0] = step;
#pragma omp target update to(lean[0 : 1]) if (step > 0)
#pragma omp target
    result[0] = 7, lean[1] = lean[0] + 1;
#pragma omp target update from(result, lean[1 : 1])
  }
  CHECK(total == 5 && state[0] == 2 && result[0] == 7 && lean[1] == 4);
}
