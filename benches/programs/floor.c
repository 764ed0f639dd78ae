// What the hardware charges for the things that a runtime cannot avoid.
//
//   floor   prints the nanoseconds for: an uncontended compare-and-swap; a load that misses the
//           caches; a malloc and free as in the yardstick; a memcpy of 64 MiB there and back
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 64 << 20, LINES = BYTES / 64, ROUNDS = 1 << 22 };

#define TIME(count, ...)                                                                           \
  do {                                                                                             \
    double start = omp_get_wtime();                                                                \
    for (long i = 0; i < (count); i++) {                                                           \
      __VA_ARGS__;                                                                                 \
      __asm__ volatile("" ::: "memory");                                                           \
    }                                                                                              \
    printf("%.1f ", (omp_get_wtime() - start) * 1e9 / (count));                                    \
  } while (0)

static long word;
static void *volatile sink;

int main(void) {
  long (*lines)[8] = malloc(BYTES), *other = memset(malloc(BYTES), 1, BYTES), at = 0;
  // One cycle through every line, in random order.
  for (long i = 0; i < LINES; i++) lines[i][0] = i;
  for (long i = LINES - 1; i > 0; i--) {
    long j = lrand48() % i, next = lines[i][0];
    lines[i][0] = lines[j][0], lines[j][0] = next;
  }
  TIME(ROUNDS, __sync_val_compare_and_swap(&word, i, i + 1));
  TIME(ROUNDS, sink = lines[at = lines[at][0]]);
  TIME(ROUNDS, free(sink = malloc(64 << (i * 2654435761u >> 16) % 11)));
  TIME(10, sink = memcpy(other, lines, BYTES), sink = memcpy(lines, sink, BYTES));
  puts("");
}
