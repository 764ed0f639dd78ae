// A device that has been paused runs `nowait` regions again, although its workers have run teams.
#include "check.h"
#include <omp.h>

enum { N = 1000 };
static int counts[N];

static void step(void) {
#pragma omp target parallel for map(counts) nowait
  for (int i = 0; i < N; i++) counts[i]++;
#pragma omp taskwait
}

int main(void) {
  for (int round = 1; round <= 3; round++) {
    step();
    CHECK(counts[0] == round && counts[N - 1] == round);
    CHECK(omp_pause_resource(omp_pause_soft, 0) == 0);
  }
}
