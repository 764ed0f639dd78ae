// Operations whose time must not grow with what else there is. Each prints nanoseconds.
//
//   scaling fragments N   an allocation of fresh memory, among N free ranges that are too small
//   scaling attach MB     the first pointer that is attached in a mapping of that size
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 2000 };

static double among_fragments(long count) {
  // Each page holds 64 of the smallest blocks, so this frees every other page.
  long blocks = 2 * 64 * count;
  void **all = malloc(blocks * sizeof *all);
  for (long i = 0; i < blocks; i++)
    if (!(all[i] = omp_target_alloc(64, 0))) exit(1);
  for (long i = 0; i < blocks; i++)
    if (i / 64 % 2) omp_target_free(all[i], 0);
  omp_pause_resource(omp_pause_soft, 0);
  double start = omp_get_wtime();
  for (int i = 0; i < ROUNDS; i++)
    if (!omp_target_alloc(300 << 10, 0)) exit(1);
  return omp_get_wtime() - start;
}

static double first_attachment(long megabytes) {
  long count = megabytes * 1000000 / sizeof(int *);
  int **table = calloc(count, sizeof *table), cell = 0;
  double seconds = 0;
  // The device gets its pages here.
#pragma omp target data map(to : table[0 : count])
  {}
  for (int i = 0; i < ROUNDS; i++) {
    long at = rand() % count;
    table[at] = &cell;
#pragma omp target enter data map(alloc : table[0 : count])
    double start = omp_get_wtime();
#pragma omp target enter data map(to : table[at][0 : 1])
    seconds += omp_get_wtime() - start;
#pragma omp target exit data map(delete : table[0 : count], cell)
  }
  return seconds;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  double seconds = (strcmp(argv[1], "attach") ? among_fragments : first_attachment)(atol(argv[2]));
  printf("%.0f\n", seconds / ROUNDS * 1e9);
}
