// The kernels of the native API's tests.
#define _GNU_SOURCE
#include <davit.h>
#include <sched.h>
#include <unistd.h>

long counter = 40;

void count(void) { counter++; }

void wait_until(int *flag) {
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(100);
}

void raise_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }

// Returns when `total` kernels are in it at once.
void meet(int *arrived, int total) {
  __atomic_add_fetch(arrived, 1, __ATOMIC_ACQ_REL);
  while (__atomic_load_n(arrived, __ATOMIC_ACQUIRE) < total) usleep(100);
}

void append(long *log, long digit) { *log = *log * 10 + digit; }

void follow(int **pointer) { (*pointer)[1]++; }

void mix(double *sum, char a, float b, long c, double d, int e, int f, int g, int h, float i) {
  *sum = a + b + c + d + e + f + g + h + i;
}

void get_cores(cpu_set_t *cores) { sched_getaffinity(0, sizeof *cores, cores); }

void mark_team(const davit_team *team, double *marks, double amount) {
  const uint32_t *at = team->index, *count = team->count;
  double *scratch = team->shared;
  *scratch = (uintptr_t)scratch % 64 ? -1 : amount * team->threads[0];
  marks[(at[2] * count[1] + at[1]) * count[0] + at[0]] += *scratch;
}

// It spins without calling anything.
void meet_teams(const davit_team *team, int *arrived) {
  __atomic_add_fetch(arrived, 1, __ATOMIC_ACQ_REL);
  while (__atomic_load_n(arrived, __ATOMIC_ACQUIRE) < team->count[0]) {}
}
