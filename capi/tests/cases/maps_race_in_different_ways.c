// Threads that map the same data in different ways get what they would if their constructs ran one
// at a time: no overlap is reported, and every pointer that a region maps is attached.
#include <omp.h>

#include "check.h"

enum { N = 16, THREADS = 6 };
static long data[N];
static struct {
  long scale, *values;
} holder = {2, data};

static void map_both_ends(void) {
  long seen = 0;
#pragma omp target map(to : holder, holder.values[0 : N], data) map(from : seen)
  seen = omp_is_initial_device() || holder.values != data ? -1 : holder.values[5];
  CHECK(seen == 5);
}

static void map_the_holder(void) {
  long seen = 0;
#pragma omp target map(to : holder) map(from : seen)
  seen = holder.scale;
  CHECK(seen == 2);
}

static void map_the_pointee(void) {
  long seen = 0;
#pragma omp target map(to : data) map(from : seen)
  seen = data[5];
  CHECK(seen == 5);
}

static void map_a_part_and_then_the_whole(void) {
  long *part = data + 4, *whole = data, seen = 0;
#pragma omp target map(to : part[0 : 2]) map(to : whole[0 : N]) map(from : seen)
  seen = part[1] + whole[N - 1];
  CHECK(seen == 5 + N - 1);
}

static void race(void (*first)(void), void (*second)(void)) {
  double stop = omp_get_wtime() + 0.3;
#pragma omp parallel num_threads(THREADS)
  for (unsigned seed = omp_get_thread_num(); omp_get_wtime() < stop;) (rand_r(&seed) % 2 ? first : second)();
  CHECK(!PRESENT(&holder) && !PRESENT(data));
}

int main(void) {
  for (int i = 0; i < N; i++) data[i] = i;
  race(map_both_ends, map_the_holder);
  race(map_both_ends, map_the_pointee);
  race(map_a_part_and_then_the_whole, map_a_part_and_then_the_whole);
  return 0;
}
