// Correct habits that resemble mistakes, for an instrumented build.
#include "../check.h"
#include <omp.h>
#include <string.h>

enum { N = 600 };

static int interpret(const unsigned char *code) {
  static void *const steps[] = {&&end, &&add};
  for (int sum = 0;; code++) {
    goto *steps[*code];
  add:
    sum += code[1];
    continue;
  end:
    return sum;
  }
}

// The host fills again what a region has used as scratch space, with the same values as before.
static void scratch(void) {
  for (int step = 0; step < 3; step++) {
    int *work = calloc(N, sizeof *work), local[8] = {};
    CHECK(*(volatile int *)&work[9] == 0 && *(volatile int *)&local[1] == 0);
#pragma omp target map(to : work[0 : N], local)
    work[9] = local[1] = 5;
    memset(work, 0, 40);
    CHECK(*(volatile int *)&work[9] == 0 && *(volatile int *)&work[10] == 0);
    free(work);
  }
}

static void hand_overs(void) {
  int data = 0, flag = 0, seen = 0, chain[N] = {}, sum = 0;
#pragma omp target parallel num_threads(2) map(data, flag, seen)
  if (omp_get_thread_num() == 0) {
    data = 7;
#pragma omp atomic write release
    flag = 1;
  } else {
    for (int is_set = 0; !is_set;) {
#pragma omp atomic read acquire
      is_set = flag;
    }
    seen = data;
  }
#pragma omp target parallel for ordered schedule(static, 1) map(chain)
  for (int i = 1; i < N; i++) {
#pragma omp ordered
    chain[i] = chain[i - 1] + 1;
  }
#pragma omp target teams distribute parallel for reduction(+ : sum) map(to : chain)
  for (int i = 0; i < N; i++) sum += chain[i];
  CHECK(seen == 7 && sum == N * (N - 1) / 2);
}

static void waits(void) {
  int a[N] = {};
#pragma omp taskgroup
#pragma omp target map(a) nowait
  a[0] = 1;
  CHECK(a[0] == 1);
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp target map(a) nowait depend(out : a)
    a[1] = 2;
#pragma omp task depend(in : a)
    CHECK(a[1] == 2);
#pragma omp target map(a) nowait depend(out : a)
    a[2] = 3;
  }
  CHECK(a[2] == 3);
}

int main(int argc, char **argv) {
  CHECK(interpret((unsigned char[]){argc, 1, 0}) == 1);
  scratch(), hand_overs(), waits();
}
