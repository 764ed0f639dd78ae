// Target tasks and the host's tasks wait for each other as their clauses say, and for nothing else.
#include "check.h"
#include <omp.h>
#include <unistd.h>

void *llvm_omp_target_alloc_shared(size_t, int), llvm_omp_target_free_shared(void *, int);
static int *flags, flags_used;

// A word that both sides see while a kernel runs.
static int *new_flag(void) {
  int *flag = flags + __atomic_fetch_add(&flags_used, 1, __ATOMIC_RELAXED);
  return *flag = 0, flag;
}

#pragma omp begin declare target
static void await_flag(int *flag, int value) {
  while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) < value) usleep(50);
}
static void raise_flag(int *flag) { __atomic_add_fetch(flag, 1, __ATOMIC_ACQ_REL); }
#pragma omp end declare target

// The host never waits for a task here, and the kernels wait for the host.
static void a_chain_goes_on_beside_the_host(void) {
  int *flag = new_flag();
  for (int step = 0; step < 6; step += 2) {
#pragma omp target nowait depend(inout : flag) is_device_ptr(flag)
    await_flag(flag, step + 1), raise_flag(flag);
  }
  for (int step = 0; step < 6; step += 2) raise_flag(flag), await_flag(flag, step + 2);
#pragma omp taskwait
}

static void the_two_kinds_take_turns(void) {
  long digits = 0, seen = 0;
  for (int digit = 1; digit < 9; digit += 2) {
#pragma omp target nowait depend(inout : digits) map(digits)
    usleep(digit * 200), digits = 10 * digits + digit;
#pragma omp task depend(inout : digits) shared(digits)
    usleep(300), digits = 10 * digits + digit + 1;
  }
#pragma omp target depend(in : digits) map(to : digits) map(from : seen)
  seen = digits;
  CHECK(seen == 12345678);
#pragma omp taskwait
}

// Each wait ends while an unrelated kernel is still waiting for the host.
static void a_wait_covers_only_its_own_tasks(void) {
  int *flag = new_flag(), x = 0, y = 0, z = 0;
#pragma omp target nowait depend(in : z) is_device_ptr(flag)
  await_flag(flag, 1);
#pragma omp taskgroup
#pragma omp target nowait map(x)
  usleep(2000), x = 1;
  CHECK(x == 1);
#pragma omp target nowait depend(out : y) map(y)
  usleep(2000), y = 1;
#pragma omp taskwait depend(in : y)
  CHECK(y == 1);
#pragma omp task depend(in : z) if (0)
  raise_flag(flag);
#pragma omp taskwait
}

static void a_barrier_waits_for_them(void) {
  int done[3] = {0};
#pragma omp parallel num_threads(3)
  {
    int *own = &done[omp_get_thread_num()];
#pragma omp task
#pragma omp target nowait map(own[ : 1])
    usleep(2000), *own = 1;
  }
  CHECK(done[0] && done[1] && done[2]);
}

static void barriers_follow_each_other_closely(void) {
  int counts[2] = {0};
  for (int region = 0; region < 100; region++) {
#pragma omp parallel num_threads(1 + region % 2)
    for (int *own = &counts[omp_get_thread_num()], round = 0; round < 5; round++) {
#pragma omp target nowait map(own[ : 1])
      ++*own;
#pragma omp barrier
    }
  }
  CHECK(counts[0] == 500 && counts[1] == 250);
}

static void a_task_has_its_creator_s_settings(void) {
  int device = -1;
  omp_set_default_device(1);
#pragma omp target nowait map(device)
  usleep(1000), device = omp_get_device_num();
  omp_set_default_device(0);
#pragma omp taskwait
  CHECK(device == 1);
}

static void a_long_chain_needs_no_wait(void) {
  int *count = new_flag(), *gate = new_flag(), other;
#pragma omp target nowait depend(out : count) is_device_ptr(gate)
  await_flag(gate, 1);
  for (int i = 0; i < 10000; i++) {
#pragma omp target nowait depend(inout : count) depend(in : other) is_device_ptr(count)
    *count += *count == i;
  }
  raise_flag(gate), await_flag(count, 10000);
#pragma omp taskwait
}

static void check_all(void) {
  a_chain_goes_on_beside_the_host();
  the_two_kinds_take_turns();
  a_wait_covers_only_its_own_tasks();
  a_task_has_its_creator_s_settings();
}

int main(void) {
  flags = llvm_omp_target_alloc_shared(16 * sizeof *flags, 0);
  check_all();
#pragma omp parallel num_threads(3)
  check_all();
  a_barrier_waits_for_them();
  barriers_follow_each_other_closely();
  a_long_chain_needs_no_wait();
  llvm_omp_target_free_shared(flags, 0);
}
