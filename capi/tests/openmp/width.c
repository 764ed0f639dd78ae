// A kernel gets the teams and threads that it asks for, and any of them can wait for another.
#include "check.h"
#include <omp.h>
#include <sched.h>

enum { MOST = 1024 };

static void a_tile_is_exchanged(int teams, int width) {
  int wrong = 0, threads = 0;
#pragma omp target teams num_teams(teams) thread_limit(width) map(wrong, threads)
  {
    int tile[MOST];
#pragma omp parallel
    {
      int me = omp_get_thread_num(), size = omp_get_num_threads();
      for (int round = 0; round < 3; round++) {
        tile[me] = me + round + omp_get_team_num();
#pragma omp barrier
        int other = size - 1 - me;
        if (tile[other] != other + round + omp_get_team_num() || omp_get_num_teams() != teams) {
#pragma omp atomic
          wrong++;
        }
#pragma omp barrier
      }
#pragma omp atomic
      threads++;
    }
  }
  CHECK(wrong == 0 && threads == teams * width);
}

// Nothing here asks for a thread's number, and yet the threads can be counted.
static void code_beside_a_loop_runs_on_each_thread(void) {
  int threads = 0, trips = 0;
#pragma omp target teams distribute num_teams(3) map(threads, trips)
  for (int row = 0; row < 3; row++) {
#pragma omp parallel num_threads(5)
    {
#pragma omp atomic
      threads++;
#pragma omp for nowait
      for (int i = 0; i < 100; i++) {
#pragma omp atomic
        trips++;
      }
    }
  }
  CHECK(threads == 15 && trips == 300);
}

#pragma omp begin declare target
__attribute__((noinline)) static int place(void) {
  return omp_get_team_num() * omp_get_num_threads() + omp_get_thread_num();
}
#pragma omp end declare target

static void a_loop_that_looks_sees_its_shape(void) {
  enum { TEAMS = 6, WIDTH = 32 };
  int places[TEAMS * WIDTH];
#pragma omp target teams distribute parallel for num_teams(TEAMS) thread_limit(WIDTH) map(from : places)
  for (int i = 0; i < TEAMS * WIDTH; i++) places[i] = place();
  for (int i = 0; i < TEAMS * WIDTH; i++) CHECK(places[i] == i);
}

static void a_league_can_be_large(void) {
  long sum = 0;
#pragma omp target teams num_teams(200000) reduction(+ : sum)
  sum += omp_get_team_num();
  CHECK(sum == 200000L * 199999 / 2);
}

enum Spin { PLAIN, COUNTING, FLUSHING, YIELDING };

#pragma omp begin declare target
static void await_value(int *word, int value, enum Spin how) {
  for (long count = 0; __atomic_load_n(word, __ATOMIC_ACQUIRE) != value;) {
    if (how == COUNTING) __asm__ volatile("" : "=r"(count) : "0"(count + 1));
    if (how == YIELDING) sched_yield();
    if (how == FLUSHING) {
#pragma omp flush
    }
  }
}
#pragma omp end declare target

// Each thread waits for one that starts later.
static void threads_spin_on_each_other(int width, enum Spin how) {
  int last = width;
#pragma omp target teams num_teams(1) thread_limit(width) map(last)
#pragma omp parallel
  {
#pragma omp barrier
    await_value(&last, omp_get_thread_num() + 1, how);
    __atomic_store_n(&last, omp_get_thread_num(), __ATOMIC_RELEASE);
  }
  CHECK(last == 0);
}

// The kernel has always been brief, and then has more teams than cores that wait for each other.
static void teams_spin_on_each_other(enum Spin how) {
  int teams = omp_get_num_procs() + 3;
  for (int run = 0; run <= 20; run++) {
    int arrived = 0;
#pragma omp target teams num_teams(teams) map(arrived)
    {
      __atomic_add_fetch(&arrived, 1, __ATOMIC_ACQ_REL);
      if (run == 20) await_value(&arrived, teams, how);
    }
    CHECK(arrived == teams);
  }
}

static void locks_exclude_and_let_go(void) {
  int count = 0, named = 0, depth = 0;
#pragma omp target teams num_teams(1) thread_limit(48) map(count, named, depth)
  {
    omp_lock_t lock;
    omp_nest_lock_t nested;
    omp_init_lock(&lock), omp_init_nest_lock(&nested);
#pragma omp parallel
    {
      // Everyone else waits for the lock while its owner waits for them.
      if (omp_get_thread_num() == 47) omp_set_lock(&lock);
#pragma omp barrier
      if (omp_get_thread_num() % 2 == 0) omp_set_lock(&lock);
      else if (omp_get_thread_num() != 47)
        while (!omp_test_lock(&lock)) {}
      int seen = count;
      sched_yield();
      count = seen + 1;
      omp_unset_lock(&lock);
      omp_set_nest_lock(&nested);
      depth += omp_test_nest_lock(&nested);
      omp_unset_nest_lock(&nested), omp_unset_nest_lock(&nested);
    }
    omp_destroy_lock(&lock), omp_destroy_nest_lock(&nested);
  }
#pragma omp target teams num_teams(7) thread_limit(9) map(named)
#pragma omp parallel
#pragma omp critical(name)
  {
    int seen = named;
    sched_yield();
    named = seen + 1;
  }
  CHECK(count == 48 && depth == 96 && named == 63);
}

int main(void) {
  a_tile_is_exchanged(8, 64), a_tile_is_exchanged(3, MOST), a_tile_is_exchanged(1, 2);
  code_beside_a_loop_runs_on_each_thread();
  a_loop_that_looks_sees_its_shape();
  a_league_can_be_large();
  threads_spin_on_each_other(32, PLAIN), threads_spin_on_each_other(5, COUNTING);
  threads_spin_on_each_other(32, FLUSHING), threads_spin_on_each_other(32, YIELDING);
  teams_spin_on_each_other(PLAIN), teams_spin_on_each_other(FLUSHING);
  teams_spin_on_each_other(COUNTING);
  locks_exclude_and_let_go();
}
