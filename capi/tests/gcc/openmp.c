// gcc's OpenMP constructs, on two devices with memory of their own.
#include "check.h"
#include <omp.h>
#include <stdint.h>
#include <unistd.h>

#pragma omp declare target
int counter = 1, *cursor;
static int next(void) { return counter++; }
#pragma omp end declare target
int linked[4];
#pragma omp declare target link(linked)

static void variables_have_copies(void) {
  int seen[2], data[3] = {4, 5, 6};
  CHECK(PRESENT(&counter) && !PRESENT(linked));
  counter = 50;
  for (int device = 0; device < 2; device++) {
#pragma omp target device(device) map(from : seen[device])
    seen[device] = next() + 10 * omp_get_device_num();
  }
  CHECK(seen[0] == 1 && seen[1] == 11 && counter == 50);
#pragma omp target update from(counter)
  CHECK(counter == 2);

  linked[1] = 7;
#pragma omp target data map(linked)
  {
#pragma omp target map(linked)
    linked[1] *= 2;
    CHECK(linked[1] == 7 && PRESENT(linked));
  }
  CHECK(linked[1] == 14 && !PRESENT(linked));

  cursor = data;
#pragma omp target enter data map(to : cursor[0 : 3])
  data[2] = 0;
#pragma omp target
  cursor[0] = cursor[2];
#pragma omp target exit data map(from : cursor[0 : 3])
  CHECK(data[0] == 6 && cursor == data);
}

static void members_share_a_base(void) {
  int values[8] = {0};
  struct { char before[100]; int count, *values; char after[100]; } list = {.count = 3, .values = values};
#pragma omp target map(to : list.count, list.values) map(tofrom : list.values[2 : 4])
  list.values[2 + list.count] = 9;
  CHECK(values[5] == 9 && list.values == values);
#pragma omp target enter data map(to : list.count, list.values)
  CHECK(PRESENT(&list.count) && !PRESENT(list.before) && !PRESENT(list.after));
#pragma omp target exit data map(release : list)
  CHECK(!PRESENT(&list.count));
}

static void pointers_are_translated(void) {
  _Alignas(256) double a[4] = {1, 2, 3, 4};
  double *p = a, *device = NULL, own[2] = {5, 6}, sum = 0;
#pragma omp target data map(to : a)
  {
#pragma omp target data use_device_ptr(p)
    device = p;
    CHECK(device != a && (uintptr_t)device % 256 == 0);
    a[3] = 0;
#pragma omp target map(tofrom : sum) firstprivate(own) is_device_ptr(device)
    sum = p[3] + device[0] + own[1]++;
  }
  CHECK(sum == 11 && own[1] == 6);
  // As on a GPU with this libgomp.
  int is_null = 0;
#pragma omp target map(from : is_null)
  is_null = !p;
  CHECK(is_null == (__GNUC__ < 14));
}

static void tasks_keep_their_order(void) {
  int x = 0, step[1] = {1};
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : x) shared(x)
    usleep(20000), x = 5;
#pragma omp target enter data map(to : x) depend(inout : x) nowait
    for (step[0] = 1; step[0] < 4; step[0]++) {
#pragma omp target map(x) firstprivate(step) depend(inout : x) nowait
      x = x * 10 + step[0];
    }
#pragma omp target exit data map(from : x) depend(inout : x)
    CHECK(x == 5123);
  }
}

static void the_host_is_a_device_too(void) {
  int x = 0, host = omp_get_initial_device();
  CHECK(omp_get_num_devices() == 2 && host == 2 && omp_get_device_num() == 2);
#pragma omp target map(to : x) if (x)
  x++;
#pragma omp target map(to : x) device(host)
  x++;
  omp_set_default_device(1);
#pragma omp target map(to : x)
  x++;
  int *block = omp_target_alloc(sizeof x, 1);
  CHECK(x == 2 && !omp_target_memcpy(block, &x, sizeof x, 0, 0, 1, host));
#pragma omp target map(from : x) is_device_ptr(block)
  x = *block + omp_get_device_num();
  CHECK(x == 3);
  omp_target_free(block, 1);
  omp_set_default_device(0);
}

static void teams_run_on_the_device_s_runtime(void) {
  enum { N = 10000 };
  long sum = 0, order = 0, tasks = 0;
  int teams[5] = {0}, threads = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) schedule(dynamic, 7)
  for (int i = 0; i < N; i++) sum += i;
#pragma omp target teams num_teams(5) thread_limit(3) map(teams)
#pragma omp parallel num_threads(8)
#pragma omp atomic
  teams[omp_get_team_num()]++;
  for (int i = 0; i < 5; i++) CHECK(teams[i] == 3);
#pragma omp target parallel num_threads(4) map(order, tasks, threads)
  {
#pragma omp for ordered
    for (int i = 1; i < 8; i++) {
#pragma omp ordered
      order = order * 10 + i;
    }
#pragma omp critical
    threads++;
#pragma omp single
#pragma omp taskloop reduction(+ : tasks) grainsize(10)
    for (int i = 0; i < 100; i++) tasks += i;
  }
  CHECK(sum == N * (N - 1L) / 2 && order == 1234567 && tasks == 4950 && threads == 4);
}

static void at_exit(void) {
  int x = 1;
#pragma omp target data map(x)
#pragma omp target map(x)
  x++;
  CHECK(x == 2);
}

int main(void) {
  atexit(at_exit);
  variables_have_copies();
  members_share_a_base();
  pointers_are_translated();
  tasks_keep_their_order();
  the_host_is_a_device_too();
  teams_run_on_the_device_s_runtime();
}
