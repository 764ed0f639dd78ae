// Kernels that need a setting, fail, or look at the process. The argument names one.
#define _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma omp begin declare target
// In a kernel, clang would remove a loop over a volatile local variable.
static void compute(long steps) {
  for (double x = 1; steps > 0; steps--) __asm__ volatile("" : "=x"(x) : "0"(x * 1.0000001));
}

__attribute__((noinline)) static long touch_32_mib(void) {
  volatile char local[32 << 20];
  long pages = 0;
  for (int i = sizeof local - 1; i >= 0; i -= 4096) local[i] = 1, pages += local[i];
  return pages;
}
#pragma omp end declare target

static int system_threads(void) {
  int entries = 0;
  DIR *folder = opendir("/proc/self/task");
  while (readdir(folder)) entries++;
  return closedir(folder), entries - 2;
}

static void print_settings(void) {
  int teams = 0, threads = 0, limit = 0, inner = 0, chunk;
  omp_sched_t kind;
#pragma omp target teams map(from : teams, threads, limit)
#pragma omp parallel
  if (omp_get_team_num() + omp_get_thread_num() == 0)
    teams = omp_get_num_teams(), threads = omp_get_num_threads(), limit = omp_get_thread_limit();
  printf("%d teams of %d, at most %d; ", teams, threads, limit);
#pragma omp target map(from : threads, inner, kind, chunk)
#pragma omp parallel
#pragma omp masked
  {
    threads = omp_get_num_threads(), omp_get_schedule(&kind, &chunk);
#pragma omp parallel
#pragma omp masked
    inner = omp_get_num_threads();
  }
  printf("%d then %d; schedule %d,%d\n", threads, inner, kind, chunk);
}

static void *use_large_stacks(void *unused) {
  long pages = 0;
#pragma omp target teams num_teams(3) thread_limit(4) reduction(+ : pages)
#pragma omp parallel reduction(+ : pages)
  {
#pragma omp barrier
    pages += touch_32_mib();
  }
  CHECK(pages == 12 * 8192);
  return unused;
}

static void launch_from_a_small_stack(void) {
  pthread_t thread;
  pthread_attr_t small;
  CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 256 << 10));
  CHECK(!pthread_create(&thread, &small, use_large_stacks, NULL) && !pthread_join(thread, NULL));
}

// Each launch goes on until two cores have taken part. `seen` has a bit for each.
#define UNTIL_TWO_CORES(construct)                                                                 \
  for (unsigned long seen = 0, runs = 0; __builtin_popcountl(seen) < 2; runs++) {                  \
    CHECK(runs < 50);                                                                              \
    seen = 0;                                                                                      \
    _Pragma(construct) for (int i = 0; i < 64; i++) {                                              \
      compute(100000);                                                                             \
      __atomic_or_fetch(&seen, 1ul << sched_getcpu() % 64, __ATOMIC_RELAXED);                      \
    }                                                                                              \
  }

static void use_the_cores(void) {
  int cores;
  cpu_set_t one;
#pragma omp parallel
  compute(1);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(!sched_setaffinity(0, sizeof one, &one));
#pragma omp target map(from : cores)
  cores = omp_get_num_procs();
  printf("%d\n", cores);
  if (cores == 1) return;
  UNTIL_TWO_CORES("omp target teams distribute map(seen)")
  UNTIL_TWO_CORES("omp target teams loop map(seen)")
  UNTIL_TWO_CORES("omp target parallel for map(seen)")
  UNTIL_TWO_CORES("omp target teams distribute parallel for num_teams(1) map(seen)")
}

static void cancel(void) {
  int trips = 0, after_loop = 0, after_region = 0, tasks = 0;
#pragma omp target map(trips, after_loop, after_region, tasks)
#pragma omp parallel num_threads(4)
  {
#pragma omp for schedule(dynamic) reduction(+ : trips)
    for (int i = 0; i < 1000; i++) {
#pragma omp cancel for if (i == 10)
      trips++;
    }
#pragma omp for reduction(+ : after_loop)
    for (int i = 0; i < 1000; i++) {
#pragma omp cancellation point for
      after_loop++;
    }
#pragma omp single
#pragma omp taskgroup
    for (int i = 0; i < 10; i++) {
#pragma omp task depend(inout : tasks)
      {
        tasks++;
#pragma omp cancel taskgroup if (i == 3)
      }
    }
#pragma omp cancel parallel if (omp_get_thread_num() == 2)
#pragma omp barrier
#pragma omp atomic
    after_region++;
  }
  printf("%d %d %d\n", after_loop, tasks, after_region);
}

static void skip_a_barrier(void) {
#pragma omp target teams num_teams(5) thread_limit(64)
#pragma omp parallel
  while (omp_get_team_num() == 3 && omp_get_thread_num() < 60) {
#pragma omp barrier
  }
}

static void hold_a_lock_at_a_barrier(void) {
#pragma omp target
  {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(3)
    {
      omp_set_lock(&lock);
#pragma omp barrier
      omp_unset_lock(&lock);
    }
  }
}

static void reach_an_error(void) {
#pragma omp target parallel num_threads(3)
  {
#pragma omp error at(execution) severity(fatal) message("out of range")
  }
}

static void flood(void) {
  enum { REGIONS = 100 };
  static int done[REGIONS];
  for (int k = 0; k < REGIONS; k++) {
#pragma omp target map(from : done[k : 1]) nowait
    compute(1500000), done[k] = 1;
  }
#pragma omp taskwait
  for (int k = 0; k < REGIONS; k++) CHECK(done[k]);
  CHECK(system_threads() <= 8 + 2 * omp_get_num_procs());
}

static void exit_in_a_task(void) {
  for (int i = 0; i <= 200; i++) {
#pragma omp target nowait
    if (i == 200) exit(7);
#pragma omp taskwait
  }
}

static void exit_on_a_worker(void) {
#pragma omp target nowait
  exit(7);
  pause();
}

static void use_workers(void) {
  long sum = 0;
#pragma omp target teams distribute reduction(+ : sum) nowait map(sum)
  for (int i = 0; i < 64; i++) compute(100000), sum++;
  usleep(1000);
#pragma omp taskwait
  CHECK(sum == 64);
}

static void spin_in_a_team(void) {
  int flag = 0;
#pragma omp target teams num_teams(1) thread_limit(256) map(flag)
#pragma omp parallel
  {
#pragma omp barrier
    if (omp_get_thread_num() == 1) __atomic_store_n(&flag, 1, __ATOMIC_RELAXED);
    while (!__atomic_load_n(&flag, __ATOMIC_RELAXED)) {}
  }
}

// Each thread waits for the next, in a loop that spends nearly all its time in a call.
static void spin_in_calls(void) {
  for (int round = 0; round < 20; round++) {
    int turn = 0;
#pragma omp target parallel num_threads(6) map(turn) firstprivate(round)
    {
      if (round % 10)
        while (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) != 5 - omp_get_thread_num()) {}
      else
        while (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) != 5 - omp_get_ancestor_thread_num(1)) {}
      __atomic_add_fetch(&turn, 1, __ATOMIC_RELEASE);
    }
    CHECK(turn == 6);
  }
}

static void fork_after_kernels(void) {
  use_workers(), spin_in_a_team();
  CHECK(system_threads() > 1);
  int status;
  if (fork() == 0) use_workers(), spin_in_a_team(), _exit(0);
  CHECK(wait(&status) > 0 && status == 0);
  use_workers();
}

static volatile int urgent;
static void on_urgent(int signal) { urgent += signal == SIGURG; }

static void spin_beside_the_program_s_signals(void) {
  sigset_t all, now;
  signal(SIGURG, on_urgent);
  spin_in_a_team();
  CHECK(urgent == 0 && !raise(SIGURG) && urgent == 1);
  // Once Davit's timer has stopped, a thread that blocks every signal does so again.
  compute(30000000);
  CHECK(!sigfillset(&all) && !pthread_sigmask(SIG_SETMASK, &all, NULL) && !pthread_sigmask(0, NULL, &all));
  spin_in_a_team();
  compute(30000000);
  CHECK(!pthread_sigmask(0, NULL, &now));
  for (int signal = 1; signal <= SIGRTMAX; signal++) CHECK(sigismember(&now, signal) == sigismember(&all, signal));
}

// Without a wait, libomp would keep something for every construct.
static void never_wait(void) {
  static int steps;
  long pages[2];
  for (int half = 0; half < 2; half++) {
    for (int i = 0; i < 20000; i++) {
#pragma omp target nowait depend(inout : steps) map(steps)
      steps++;
      while (__atomic_load_n(&steps, __ATOMIC_ACQUIRE) <= 20000 * half + i) sched_yield();
    }
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages[half]) == 1 && !fclose(file));
  }
  CHECK(pages[1] - pages[0] < 256);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*play)(void);
  } scenes[] = {{"settings", print_settings},
                {"stack", launch_from_a_small_stack},
                {"cores", use_the_cores},
                {"cancel", cancel},
                {"barrier", skip_a_barrier},
                {"lock", hold_a_lock_at_a_barrier},
                {"error", reach_an_error},
                {"flood", flood},
                {"exit", exit_in_a_task},
                {"exit-on-worker", exit_on_a_worker},
                {"fork", fork_after_kernels},
                {"signals", spin_beside_the_program_s_signals},
                {"spin-in-calls", spin_in_calls},
                {"never-wait", never_wait}};
  for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
    if (!strcmp(argv[1], scenes[i].name)) return scenes[i].play(), 0;
  return 2;
}
