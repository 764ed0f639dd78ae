// Tasks, task loops and allocators inside a kernel, on teams of several sizes.
#include "check.h"
#include <omp.h>
#include <stdint.h>

#pragma omp begin declare target
static long fibonacci(int n) {
  if (n < 2) return n;
  long a, b;
#pragma omp task shared(a) untied final(n < 5)
  a = fibonacci(n - 1);
#pragma omp task shared(b) if (n % 2)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

// Counts its live copies.
struct Counted {
  int *live;
  explicit Counted(int *live) : live(live) { __atomic_add_fetch(live, 1, __ATOMIC_RELAXED); }
  Counted(const Counted &other) : Counted(other.live) {}
  ~Counted() { __atomic_sub_fetch(live, 1, __ATOMIC_RELAXED); }
};
#pragma omp end declare target

static void tasks_wait_for_what_they_name(int width) {
  long recursive = 0, digits = 0, readers = 0;
#pragma omp target parallel num_threads(width) map(recursive, digits, readers)
#pragma omp single
  {
    recursive = fibonacci(15);
    omp_event_handle_t event;
#pragma omp task detach(event) depend(out : digits)
    digits = 1;
    for (int digit = 2; digit < 8; digit++) {
#pragma omp task depend(inout : digits)
      digits = 10 * digits + digit;
      for (int i = 0; i < 3; i++) {
#pragma omp task depend(in : digits)
        __atomic_add_fetch(&readers, digits % 10 == digit, __ATOMIC_RELAXED);
      }
    }
    // None of those can have started.
    __atomic_add_fetch(&readers, 100 * __atomic_load_n(&readers, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
    omp_fulfill_event(event);
#pragma omp taskwait depend(in : digits)
    recursive += digits;
  }
  CHECK(recursive == 610 + 1234567 && readers == 18);
}

static void task_loops_divide_and_reduce(int width) {
  enum { N = 100 };
  int visits[N] = {}, last = -1, live = 0, tasks = 0, sum = 0, grouped = 0, modified = 0;
#pragma omp target parallel num_threads(width) map(visits, last, live, tasks, sum, grouped, modified)
  {
#pragma omp single
    {
      Counted counted(&live);
      int is_first = 1;
#pragma omp taskloop grainsize(7) lastprivate(last) firstprivate(counted)
      for (int i = N - 1; i >= 0; i--) visits[i] += *counted.live > 1, last = i;
#pragma omp taskloop num_tasks(9) firstprivate(is_first)
      for (int i = 0; i < N; i++) __atomic_add_fetch(&tasks, is_first, __ATOMIC_RELAXED), is_first = 0;
#pragma omp taskloop reduction(+ : sum)
      for (int i = 0; i < N; i++) sum += i;
#pragma omp taskgroup task_reduction(+ : grouped)
      for (int i = 0; i < N; i++) {
#pragma omp task in_reduction(+ : grouped)
        {
          grouped++;
#pragma omp task in_reduction(+ : grouped)
          grouped++;
        }
      }
    }
#pragma omp for reduction(task, + : modified)
    for (int i = 0; i < N; i++) {
#pragma omp task in_reduction(+ : modified)
      modified++;
    }
  }
  for (int count : visits) CHECK(count == 1);
  CHECK(last == 0 && live == 0 && tasks == 9 && sum == 4950 && grouped == 2 * N && modified == N);
}

static void allocators_keep_their_traits() {
  int is_right = 0;
#pragma omp target map(is_right)
  {
    omp_alloctrait_t traits[] = {
        {omp_atk_alignment, 256}, {omp_atk_pool_size, 1000}, {omp_atk_fallback, omp_atv_null_fb}};
    omp_allocator_handle_t small = omp_init_allocator(omp_default_mem_space, 3, traits);
    char *first = (char *)omp_calloc(6, 100, small);
    is_right = (uintptr_t)first % 256 == 0 && first[599] == 0 && !omp_alloc(600, small);
    first[3] = 7;
    first = (char *)omp_realloc(first, 4000, omp_default_mem_alloc, small);
    omp_set_default_allocator(small);
    void *second = omp_alloc(900);
    is_right &= first[3] == 7 && second && (uintptr_t)second % 256 == 0;
    omp_free(first), omp_free(second), omp_destroy_allocator(small);
    int own = 5;
#pragma omp parallel num_threads(3) firstprivate(own) allocate(omp_thread_mem_alloc : own)
    if (own++ != 5) is_right = 0;
  }
  CHECK(is_right);
  // The host's runtime takes this header's memory space too.
  omp_alloctrait_t aligned = {omp_atk_alignment, 128};
  omp_allocator_handle_t hosts = omp_init_allocator(omp_default_mem_space, 1, &aligned);
  void *block = omp_alloc(8, hosts);
  CHECK(block && (uintptr_t)block % 128 == 0);
  omp_free(block, hosts), omp_destroy_allocator(hosts);
}

int main() {
  int widths[] = {1, 2, 9};
  for (int width : widths) {
    tasks_wait_for_what_they_name(width);
    task_loops_divide_and_reduce(width);
  }
  allocators_keep_their_traits();
}
