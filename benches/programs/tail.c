// How long single constructs take while every thread runs them back to back: a kernel that maps
// 256 bytes of the thread's own in and out. With more threads than cores, the slowest include the
// time that a thread spent without one.
//
//   tail THREADS   prints p50, p99, p99.9 and the maximum, in nanoseconds
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 1 << 20 };
static long samples[SAMPLES], each;
static pthread_barrier_t gate;

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *work(void *mine) {
  long *taken = mine, *data = calloc(64, sizeof *data);
  for (long i = -1; i < each; i++) {
    if (i == 0) pthread_barrier_wait(&gate);
    long start = now();
#pragma omp target map(data[0 : 32])
    data[0] += !omp_is_initial_device();
    taken[i < 0 ? 0 : i] = now() - start;
  }
  pthread_barrier_wait(&gate);
  if (data[0] != each + 1) fputs("wrong result\n", stderr), _Exit(1);
  return NULL;
}

static int compare(const void *a, const void *b) {
  return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

int main(int argc, char **argv) {
  int threads = argc == 2 ? atoi(argv[1]) : 0;
  if (threads < 1 || threads > SAMPLES) return fputs("usage: tail THREADS\n", stderr), 2;
  each = SAMPLES / threads;
  pthread_t *ids = calloc(threads, sizeof *ids);
  pthread_barrier_init(&gate, NULL, threads);
  for (int t = 0; t < threads; t++)
    if (pthread_create(&ids[t], NULL, work, samples + t * each)) return 1;
  for (int t = 0; t < threads; t++) pthread_join(ids[t], NULL);
  long count = each * threads;
  qsort(samples, count, sizeof *samples, compare);
  printf("%ld %ld %ld %ld\n", samples[count / 2], samples[count * 99 / 100],
         samples[count * 999 / 1000], samples[count - 1]);
}
