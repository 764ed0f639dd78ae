// Large pageable copies arrive whole, at any size and alignment, and from several threads at once.
#include "check.h"

int main(void) {
#pragma omp parallel for num_threads(3) schedule(static, 1)
  for (int round = 0; round < 6; round++) {
    long count = (4 << 20) + round * round * 700001, wrong = 0;
    int *store = malloc((count + round) * sizeof *store), *p = store + round;
    for (long i = 0; i < count; i++) p[i] = i + round;
#pragma omp target teams distribute parallel for map(p[0 : count])
    for (long i = 0; i < count; i++) p[i] = 3 * p[i] + 1;
    for (long i = 0; i < count; i++) wrong += p[i] != 3 * (i + round) + 1;
    CHECK(!wrong);
    free(store);
  }
}
