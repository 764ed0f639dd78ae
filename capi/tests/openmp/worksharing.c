// Every way of sharing work in a kernel does each piece once, on teams of several sizes.
#include "check.h"
#include <omp.h>

enum { N = 211, SIDE = 12 };
#define PRAGMA(...) _Pragma(#__VA_ARGS__)

// The loop counts in `type`, from `first` in steps of `step`.
#define CHECK_SCHEDULE(type, first, step, ...)                                                     \
  do {                                                                                             \
    int visits[N] = {0}, last = -1;                                                                \
    PRAGMA(omp target map(visits, last))                                                           \
    {                                                                                              \
      omp_set_schedule(omp_sched_guided, 3);                                                       \
      PRAGMA(omp parallel num_threads(width))                                                      \
      for (int round = 0; round < 3; round++) {                                                    \
        PRAGMA(omp for lastprivate(last) __VA_ARGS__)                                              \
        for (type i = first; i != first + N * step; i += step) {                                   \
          last = (i - (first)) / (step);                                                           \
          visits[last]++;                                                                          \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
    for (int i = 0; i < N; i++) CHECK(visits[i] == 3);                                             \
    CHECK(last == N - 1);                                                                          \
  } while (0)

static void schedules(int width) {
  CHECK_SCHEDULE(int, -50, 1, schedule(static));
  CHECK_SCHEDULE(long, (1L << 40), -1, schedule(static, 7));
  CHECK_SCHEDULE(unsigned, 5u, 1, schedule(static, 1000));
  CHECK_SCHEDULE(int, 9, -1, schedule(dynamic));
  CHECK_SCHEDULE(unsigned long, 3ul, 1, schedule(monotonic : dynamic, 16));
  CHECK_SCHEDULE(int, 0, 1, schedule(guided, 2));
  CHECK_SCHEDULE(long, 0L, 1, schedule(runtime));
  CHECK_SCHEDULE(int, 0, 1, schedule(auto));
}

static void teams_take_their_chunks_in_turn(int width) {
  int team[N], thread[N], last = -1;
#pragma omp target teams distribute parallel for num_teams(3) thread_limit(width)                  \
    dist_schedule(static, 10) schedule(static, 1) lastprivate(last) map(team, thread, last)
  for (int i = 0; i < N; i++) team[i] = omp_get_team_num(), thread[i] = omp_get_thread_num(), last = i;
  for (int i = 0; i < N; i++) CHECK(team[i] == i / 10 % 3 && thread[i] == i % 10 % width);
  CHECK(last == N - 1);
}

static void ordered_regions_keep_their_order(int width) {
  int order[2 * N], count = 0;
  long paths[SIDE][SIDE];
#pragma omp target parallel num_threads(width) map(count) map(from : order, paths)
  {
#pragma omp for ordered schedule(dynamic, 2)
    for (int i = 0; i < 2 * N; i++)
      if (i % 2 == 0) {
#pragma omp ordered
        order[count++] = i / 2;
      }
#pragma omp for ordered schedule(static, 3)
    for (int i = N; i < 2 * N; i++)
#pragma omp ordered
      order[count++] = i;
#pragma omp for ordered(2) schedule(static, 1)
    for (int i = 0; i < SIDE; i++)
      for (int j = 0; j < SIDE; j++) {
#pragma omp ordered doacross(sink : i - 1, j) doacross(sink : i, j - 1) doacross(sink : i - 1, j + 1)
        paths[i][j] = i && j ? paths[i - 1][j] + paths[i][j - 1] : 1;
#pragma omp ordered doacross(source :)
      }
  }
  for (int i = 0; i < 2 * N; i++) CHECK(order[i] == i);
  CHECK(paths[SIDE - 1][SIDE - 1] == 705432);
}

static void some_regions_run_on_one_thread(int width) {
  int runs[5] = {0}, copies = 0;
#pragma omp target parallel num_threads(width) map(runs, copies)
  for (int round = 0; round < 4; round++) {
    int value = -1;
#pragma omp sections
    {
#pragma omp section
      runs[0]++;
#pragma omp section
      runs[1]++;
    }
#pragma omp single nowait
    runs[2]++;
#pragma omp single copyprivate(value)
    value = round, runs[3]++;
#pragma omp masked filter(width - 1)
    runs[4] += omp_get_thread_num() == width - 1;
#pragma omp atomic
    copies += value == round;
  }
  for (int i = 0; i < 5; i++) CHECK(runs[i] == 4);
  CHECK(copies == 4 * width);
}

static void reductions_and_scans(int width) {
  int sum = 0, most = 0, bins[4] = {0}, running = 0, prefix[N];
#pragma omp target parallel num_threads(width) map(sum, most, bins)
  {
#pragma omp for reduction(+ : sum) schedule(guided) nowait
    for (int i = 0; i < N; i++) sum += i;
#pragma omp for reduction(max : most) reduction(+ : bins) schedule(dynamic, 5)
    for (int i = 0; i < N; i++) most = i > most ? i : most, bins[i % 4]++;
  }
  CHECK(sum == N * (N - 1) / 2 && most == N - 1 && bins[0] == 53 && bins[3] == 52);
#pragma omp target map(running) map(from : prefix)
#pragma omp parallel for num_threads(width) reduction(inscan, + : running)
  for (int i = 0; i < N; i++) {
    running += i;
#pragma omp scan inclusive(running)
    prefix[i] = running;
  }
  for (int i = 0; i < N; i++) CHECK(prefix[i] == i * (i + 1) / 2);
}

static void regions_nest(int width) {
  int inner = 0, serial = 0, wrong = 0;
#pragma omp target map(inner, serial, wrong)
  {
#pragma omp parallel num_threads(width)
#pragma omp parallel num_threads(3)
#pragma omp atomic
    serial++;
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(width) reduction(+ : inner, wrong)
    {
      int outer = omp_get_thread_num();
#pragma omp parallel if (outer < 0)
#pragma omp parallel num_threads(3) reduction(+ : inner, wrong)
      {
#pragma omp barrier
        inner++;
        wrong += omp_get_level() != 3 || omp_get_active_level() != 1 + (width > 1) ||
                 omp_get_ancestor_thread_num(1) != outer || omp_get_team_size(1) != width ||
                 omp_get_team_size(2) != 1 || omp_get_team_size(4) != -1;
      }
    }
  }
  CHECK(serial == (width > 1 ? width : 3) && inner == 3 * width && wrong == 0);
}

int main(void) {
  int widths[] = {1, 2, 7, 300};
  for (int *width = widths; width < widths + 4; width++) {
    schedules(*width);
    teams_take_their_chunks_in_turn(*width);
    ordered_regions_keep_their_order(*width);
    some_regions_run_on_one_thread(*width);
    reductions_and_scans(*width);
    regions_nest(*width);
  }
}
