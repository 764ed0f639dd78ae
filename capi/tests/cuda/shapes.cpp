// One GPU binary for each value of CASE. Between them they have every kernel mode and every rule
// for a launch's shape. Their launches are compared with those of LLVM's library.
#include "check.h"
#include <omp.h>
#include <ompx.h>

#define PRAGMA(text) _Pragma(#text)
#define SPMD teams distribute parallel for
static char *marks = (char *)calloc(10000000, 1);

// Marks each of `count` places once.
#define LOOP(count, ...)                                                                           \
  int main() {                                                                                     \
    long n = count;                                                                                \
    char *p = marks;                                                                               \
    PRAGMA(omp target __VA_ARGS__ map(p [0:n]))                                                    \
    for (long i = 0; i < n; i++) p[i]++;                                                           \
    for (long i = 0; i < n; i++) CHECK(p[i] == 1);                                                 \
  }

// The optimizer cannot make this SPMD: one thread of a team calls something that it cannot see.
#define GENERIC(count, ...)                                                                        \
  int main() {                                                                                     \
    long n = count;                                                                                \
    char *p = marks;                                                                               \
    PRAGMA(omp target teams distribute __VA_ARGS__ map(p [0:n + 1]))                               \
    for (long i = 0; i < n; i++) {                                                                 \
      if (p[i]) printf("never\n");                                                                 \
      PRAGMA(omp parallel for)                                                                     \
      for (int j = 0; j < 1; j++) p[i]++;                                                          \
    }                                                                                              \
    for (long i = 0; i < n; i++) CHECK(p[i] == 1);                                                 \
  }

#if CASE == 1
LOOP(1000, SPMD)
#elif CASE == 2
LOOP(200000, SPMD)
#elif CASE == 3
LOOP(10000000, SPMD)
#elif CASE == 4
LOOP(1000, SPMD num_teams(7) thread_limit(512))
#elif CASE == 5
LOOP(1000, SPMD thread_limit(256))
#elif CASE == 6
LOOP(1000, SPMD num_threads(64))
#elif CASE == 7
LOOP(102400 + marks[0], SPMD thread_limit(n))
#elif CASE == 8
// clang 22 never emits the mode without a loop, so the test sets it in the binary.
LOOP(1000000, SPMD)
#elif CASE == 9
LOOP(5000, teams distribute)
#elif CASE == 10
LOOP(77, parallel for)
#elif CASE == 11
LOOP(5, teams loop)
#elif CASE == 12
LOOP(409599, SPMD)
#elif CASE == 13
GENERIC(0, thread_limit(64))
#elif CASE == 14
GENERIC(5000)
#elif CASE == 15
GENERIC(10, num_teams(3))
#elif CASE == 16
LOOP(1000, SPMD ompx_dyn_cgroup_mem(64 << 10))
#elif CASE == 17
// Reductions of two sizes, and one of them again.
int main() {
  double sum = 0, wide[4] = {};
  for (int round = 0; round < 2; round++) {
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < 3000; i++) sum += i;
  }
#pragma omp target teams distribute parallel for reduction(+ : wide)
  for (int i = 0; i < 3000; i++) wide[i % 4]++;
  CHECK(sum == 3000 * 2999 && wide[3] == 750);
}
#elif CASE == 18
// A plain region, with scalars of each size, a private copy, a null pointer and a device's.
int main() {
  long a = 1;
  double b = 2.5, sum;
  unsigned long c = 1UL << 60;
  struct {
    int values[5];
  } copy = {{0, 0, 0, 0, 4}};
  int *none = nullptr, *there = (int *)omp_target_alloc(sizeof(int), 0);
#pragma omp target map(from : sum) firstprivate(copy) is_device_ptr(there)
  sum = a + b + (c >> 60) + (*there = copy.values[4]) + !none;
  CHECK(sum == 9.5);
}
#elif CASE == 19
// Constructors by priority, and destructors.
#pragma omp begin declare target
int history;
struct Step {
  __attribute__((noinline)) Step(int digit) { *(volatile int *)&history = history * 10 + digit; }
};
Step late(2);
__attribute__((constructor(200))) void early() { *(volatile int *)&history = 1; }
#pragma omp end declare target
int main() {
  int seen;
#pragma omp target map(from : seen)
  seen = history;
  CHECK(seen == 12);
}
#elif CASE == 20
// The table of indirect functions, and the environment of a second device.
int twice(int x) { return 2 * x; }
int negated(int x) { return -x; }
#pragma omp declare target enter(negated, twice) indirect
int main() {
  int result;
#pragma omp target map(from : result) device(1)
  result = twice(4);
  CHECK(result == 8);
}
#elif CASE == 21
int main() {
  char *p = marks;
#pragma omp target teams ompx_bare num_teams(2, 3, 4) thread_limit(8, 4, 2) map(p[0 : 1])
  p[0] = 1;
  CHECK(p[0] == 1);
}
#elif CASE == 22
int main() {
  int teams = 0;
#pragma omp target teams map(teams)
  if (omp_get_team_num() == 0) teams = omp_get_num_teams();
  CHECK(teams > 0);
}
#endif
