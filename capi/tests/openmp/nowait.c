// `nowait` constructs really run beside each other, in order of their dependences.
#include "check.h"
#include <omp.h>
#include <unistd.h>

// libomp has eight helper threads. If each construct held on to one, more could never all meet.
static void kernels_meet(int count) {
  int arrived = 0;
#pragma omp target data map(tofrom : arrived)
  {
    for (int i = 0; i < count; i++) {
#pragma omp target nowait map(alloc : arrived)
      {
        __atomic_add_fetch(&arrived, 1, __ATOMIC_ACQ_REL);
        while (__atomic_load_n(&arrived, __ATOMIC_ACQUIRE) < count) usleep(100);
      }
    }
#pragma omp taskwait
  }
  CHECK(arrived == count);
}

static void a_kernel_forks_a_full_team(void) {
  int threads = 0, level = -1;
#pragma omp target nowait map(threads, level)
  {
    level = omp_get_level();
#pragma omp parallel num_threads(4) reduction(+ : threads)
    threads++;
  }
#pragma omp taskwait
  CHECK(threads == 4 && level == 0);
}

static void slow_data_constructs_finish_in_order(void) {
  enum { N = 1 << 22 };
  int *a = calloc(N, sizeof *a), seen = 0;
#pragma omp target enter data map(to : a[0 : N]) nowait depend(out : a)
#pragma omp target map(present, alloc : a[0 : N]) nowait depend(inout : a)
  usleep(20000), a[N - 1] = 1;
#pragma omp target update from(a[0 : N]) nowait depend(inout : a)
#pragma omp task shared(seen) depend(inout : a)
  seen = a[N - 1];
#pragma omp target map(present, alloc : a[0 : N]) nowait depend(inout : a)
  a[N - 1]++;
#pragma omp target exit data map(from : a[0 : N]) nowait depend(inout : a)
#pragma omp taskwait
  CHECK(seen == 1 && a[N - 1] == 2 && !PRESENT(a));
  free(a);
}

static void an_included_task_is_over_when_it_returns(void) {
  int x = 0;
#pragma omp task final(1) shared(x)
  {
#pragma omp target nowait map(x)
    usleep(20000), x = 1;
    CHECK(x == 1);
  }
#pragma omp taskwait
}

int main(void) {
  // Its helper threads are what makes libomp defer a task outside a team, and even in a final task.
  int has_helpers = !getenv("LIBOMP_USE_HIDDEN_HELPER_TASK");
  // Alone it is brief, which tempts the runtime to run it on the helper thread next time.
  for (int i = 0; i < 100; i++) kernels_meet(1);
  if (has_helpers) kernels_meet(40);
  a_kernel_forks_a_full_team();
  slow_data_constructs_finish_in_order();
#pragma omp parallel num_threads(3)
  {
    slow_data_constructs_finish_in_order();
    if (!has_helpers) an_included_task_is_over_when_it_returns();
  }
}
