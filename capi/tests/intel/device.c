// The entries that the tests of Intel's API run. It is built as a library, and as an executable.
#define _GNU_SOURCE
#include <offload_descriptor.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shared.h"

#define S(x) OFFLOAD_SCALAR(0, x)
#define P(p) OFFLOAD_POINTER(0, p, 0)
#define AS(type, x) offload_describe(type, 0, &x, 0, 0)
#define ENTER(...)                                                                                 \
  VarDesc vars[] = {__VA_ARGS__};                                                                  \
  __offload_target_enter(offload, sizeof vars / sizeof *vars, vars, NULL)
// None is exported, so each is found through the table.
#define ENTRY(name, ...)                                                                           \
  static void name(OFFLOAD offload) {                                                              \
    __VA_ARGS__;                                                                                   \
    __offload_target_leave(offload);                                                               \
  }                                                                                                \
  OFFLOAD_ENTRY(name);

static int counters[4] = {1, 2, 3, 4};
OFFLOAD_DEVICE_VARIABLE(counters);
static int twice(int x) { return 2 * x; }
static int negate(int x) { return -x; }
OFFLOAD_FUNCTION(twice);
OFFLOAD_FUNCTION(negate);
static int main_has_run;

// Adds 100 to `count` elements, and says where they are.
ENTRY(bump, int *p = NULL, count; void *where; ENTER(P(p), S(count), S(where));
      for (int i = 0; i < count; i++) p[i] += 100; where = p)
ENTRY(bump_into, int *p = NULL, *q = NULL; VarDesc it = P(p); it.into = &q; ENTER(it);
      q[0] += p ? 1000 : 100)
ENTRY(bump_member, struct { int *p; } s; int **member = &s.p; ENTER(AS(c_extended_type, member));
      s.p[1] += 100)
ENTRY(bump_statics, ENTER(S(counters)); counters[0] += 100)
ENTRY(measure, char *text = "?"; long length; void *raw;
      ENTER(AS(c_string_ptr, text), S(length), AS(c_void_ptr, raw));
      length = text ? (long)strlen(text) : -1, raw = (char *)raw + 1)
ENTRY(call, int (*f)(int), x; ENTER(AS(c_func_ptr, f), S(x)); x = f(x), f = negate)
ENTRY(sum_local, int a[4][5] = {{0}}, sum = 0; ENTER(AS(c_cean_var, a), S(sum));
      for (int i = 0; i < 20; i++) sum += a[i / 5][i % 5], a[i / 5][i % 5] = -i)
ENTRY(bump_rows, int *rows[4] = {0}, **array = rows; ENTER(AS(c_data_ptr_array, array));
      for (int i = 0; i < 4; i++) if (rows[i]) rows[i][2] += 100 * i)
ENTRY(initials, char *words[2], **array = words, both[2];
      ENTER(AS(c_extended_type, array), S(both)); both[0] = *words[0], both[1] = *words[1])
ENTRY(bump_stack, int *frame; ENTER(P(frame)); frame[1] += 100)
ENTRY(own_memory, int *p; ENTER(P(p)); p = malloc(8), p[0] = 5, p[1] = 6)
// Waits for a shared flag, and then appends a digit to the number after it.
ENTRY(append, volatile long *cells; long digit; ENTER(AS(c_void_ptr, cells), S(digit));
      while (!cells[0]) usleep(100); cells[1] = cells[1] * 10 + digit)
ENTRY(crash, ENTER(); abort())
ENTRY(speak, ENTER(); puts("from the device"))

static void gather(struct facts *it) {
  cpu_set_t cores;
  pthread_attr_t thread;
  struct rusage usage;
  it->device = _Offload_get_device_number(), it->physical = _Offload_get_physical_device_number();
  it->process = getpid(), it->main_has_run = main_has_run;
  sched_getaffinity(0, sizeof cores, &cores);
  it->cores = CPU_COUNT(&cores), it->core = sched_getcpu();
  pthread_getattr_np(pthread_self(), &thread), pthread_attr_getstacksize(&thread, &it->stack);
  getrusage(RUSAGE_THREAD, &usage), it->sleeps = usage.ru_nvcsw;
  const char *names[] = {"A", "B", "C", "LD_LIBRARY_PATH"};
  for (int i = 0; i < 4; i++) snprintf(it->variables[i], 16, "%s", getenv(names[i]) ?: "-");
  if (!getcwd(it->folder, sizeof it->folder)) *it->folder = 0;
}
ENTRY(look, struct facts it; ENTER(S(it)); gather(&it))

static void gather_team(struct team *it) {
  it->dynamic = omp_get_dynamic(), it->nested = omp_get_max_active_levels() > 1;
  it->most = omp_get_max_threads();
  omp_get_schedule(&it->kind, &it->chunk);
#pragma omp parallel
#pragma omp single
  it->size = omp_get_num_threads();
}
ENTRY(look_at_team, struct team it; ENTER(S(it)); gather_team(&it))

void exported(OFFLOAD offload) {}

#ifdef EXECUTABLE
int main(void) {
  main_has_run = 1;
  __offload_target_main();
}
#endif
