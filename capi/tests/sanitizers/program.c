// A program for other people's tools. It is correct, unless its argument names a mistake.
#include "check.h"
#include <davit.h>
#include <omp.h>
#include <string.h>

enum { N = 1000 };
static const char *mistake = "";

static void kernels(void) {
  int *a = calloc(N, sizeof *a), sum = 0;
  int end = N + !strcmp(mistake, "overrun"), races = !strcmp(mistake, "race"), shared = 0;
#pragma omp target teams distribute parallel for map(a[0 : N])
  for (int i = 0; i < end; i++) a[i] = i; // overrun
#pragma omp target teams distribute parallel for map(to : a[0 : N]) reduction(+ : sum)
  for (int i = 0; i < N; i++) sum += a[i];
  CHECK(sum == N * (N - 1) / 2);
#pragma omp target parallel num_threads(8) map(a[0 : N], shared)
  {
    int own = omp_get_thread_num(), count = omp_get_num_threads();
    a[own] = -own;
    if (races) shared += own; // race
#pragma omp barrier
    a[count + own] = a[(own + 1) % count];
  }
  CHECK(a[8] == -1);
  free(a);
}

static void allocations(void) {
  int *there = omp_target_alloc(N * sizeof *there, 0), seen = 0;
#pragma omp target is_device_ptr(there)
  there[5] = 5;
  int is_freed = !strcmp(mistake, "freed");
  if (is_freed) omp_target_free(there, 0);
#pragma omp target is_device_ptr(there) map(seen)
  seen = there[5]; // freed
  if (!is_freed) omp_target_free(there, 0);
  CHECK(seen == 5 || is_freed);
}

static void tasks_and_threads(void) {
  static int table[N];
#pragma omp parallel num_threads(3)
  for (int round = 0; round < 20; round++) {
    int value = round;
#pragma omp target map(value) map(to : table) nowait depend(out : value)
    value += table[round] + 1;
#pragma omp target map(value) nowait depend(inout : value)
    value *= 2;
#pragma omp taskwait
    CHECK(value == 2 * round + 2);
  }
}

static davit_status count(davit_status so_far, void *calls) { return ++*(int *)calls, so_far; }

static void one_queue(void) {
  davit_queue queue;
  int calls = 0;
  CHECK(!davit_queue_create(0, &queue));
  for (int round = 0; round < 50; round++) {
    char *here = malloc(N), *back = malloc(N);
    void *there;
    memset(here, round, N);
    CHECK(!davit_alloc(0, DAVIT_MEMORY_DEVICE, N, &there));
    CHECK(!davit_copy(0, there, DAVIT_HOST, here, N, queue));
    CHECK(!davit_copy(DAVIT_HOST, back, 0, there, N, queue) && !davit_free(0, there));
    CHECK(!davit_queue_callback(queue, count, &calls) && !davit_queue_synchronize(queue));
    CHECK(back[N - 1] == round && calls == round + 1);
    free(here), free(back);
  }
  CHECK(!davit_queue_destroy(queue));
}

int main(int argc, char **argv) {
  if (argc > 1) mistake = argv[1];
  kernels(), allocations(), tasks_and_threads(), one_queue();
  puts("done");
}
