// A reduction gives the same bits whichever cores take part, and however late.
#include "check.h"
#include <omp.h>
#include <string.h>
#include <unistd.h>

enum { N = 20000, SHAPES = 5 };

#pragma omp begin declare target
// The terms differ so much in size that any other order rounds differently.
static float term(int i, int slow) {
  if (i == slow) usleep(500);
  return (i % 2 ? -1.f : 1.f) * (1 + i % 1000 * 1e3f) / (1 + i % 7) + 1.f / (i + 1);
}
#pragma omp end declare target

static void add_up(float sums[SHAPES], int slow) {
  float a = 0, b = 0, c = 0, d = 0, e = 0;
#pragma omp target teams distribute parallel for reduction(+ : a)
  for (int i = 0; i < N; i++) a += term(i, slow);
#pragma omp target teams num_teams(500) reduction(+ : b)
  for (int i = omp_get_team_num(); i < N; i += 500) b += term(i, slow);
#pragma omp target parallel for schedule(dynamic, 3) num_threads(5) reduction(+ : c) map(c)
  for (int i = 0; i < N; i++) c += term(i, slow);
#pragma omp target parallel for schedule(guided) reduction(+ : d) map(d)
  for (int i = 0; i < N; i++) d += term(i, slow);
#pragma omp target parallel num_threads(4) map(e)
#pragma omp single
#pragma omp taskloop reduction(+ : e)
  for (int i = 0; i < N; i++) e += term(i, slow);
  memcpy(sums, (float[]){a, b, c, d, e}, sizeof(float[SHAPES]));
}

int main(void) {
  float first[SHAPES];
  add_up(first, -1);
  CHECK(first[0] != first[1] && first[1] != first[2]);
#pragma omp parallel for num_threads(3)
  for (int run = 0; run < 30; run++) {
    float sums[SHAPES];
    add_up(sums, run % 3 ? run * 661 : -1);
    CHECK(memcmp(sums, first, sizeof sums) == 0);
  }
  for (int run = 0; run < 10; run++) {
    float sums[SHAPES];
    add_up(sums, run * 1999);
    CHECK(memcmp(sums, first, sizeof sums) == 0);
  }
}
