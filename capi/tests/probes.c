// The kernels of the native API's tests.
#define _GNU_SOURCE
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
