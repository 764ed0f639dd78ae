// A kernel in the style of a GPU's: teams of many threads, which exchange a tile through barriers.
//
//   barriers WIDTH BARRIERS   prints the wall nanoseconds for each thread's share of the launch
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1024, WORK = 1 << 22 };

static double launch(int width, int barriers) {
  int teams = WORK / width / (barriers + 4), wrong = 0;
  double start = omp_get_wtime();
#pragma omp target teams num_teams(teams) thread_limit(width) map(wrong)
  {
    int tiles[2][MOST];
#pragma omp parallel
    for (int me = omp_get_thread_num(), other = width - 1 - me, round = 0; round < barriers; round++) {
      tiles[round % 2][me] = me + round;
#pragma omp barrier
      if (tiles[round % 2][other] != other + round) {
#pragma omp atomic write
        wrong = 1;
      }
    }
  }
  if (wrong) fputs("wrong result\n", stderr), exit(1);
  return (omp_get_wtime() - start) * 1e9 / teams / width;
}

int main(int argc, char **argv) {
  int width = argc == 3 ? atoi(argv[1]) : 0, barriers = argc == 3 ? atoi(argv[2]) : 0;
  if (width < 1 || width > MOST || barriers < 0 || barriers > 1000)
    return fputs("usage: barriers WIDTH BARRIERS (up to 1024 and 1000)\n", stderr), 2;
  launch(width, barriers);
  printf("%.1f\n", launch(width, barriers));
}
