// Reference counts, and the modifiers that bend them.
#include "check.h"
#include <omp.h>

static int on_device(int *p) {
  int value;
#pragma omp target map(present, alloc : p[0 : 1]) map(from : value)
  value = p[0];
  return value;
}

static void only_the_first_and_last_reference_copy(void) {
  int x = 1;
#pragma omp target data map(tofrom : x)
  {
    x = 2;
#pragma omp target map(tofrom : x)
    x += 10;
    CHECK(x == 2 && on_device(&x) == 11);
#pragma omp target map(always, tofrom : x)
    x += 10;
    CHECK(x == 12);
    x = 0;
  }
  CHECK(x == 12 && !PRESENT(&x));
}

static void delete_zeroes_the_count_but_spares_a_hold(void) {
  int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target enter data map(to : x)
#pragma omp target exit data map(delete : x)
  CHECK(!PRESENT(&x));
#pragma omp target data map(ompx_hold, tofrom : x)
  {
#pragma omp target enter data map(to : x)
#pragma omp target exit data map(delete : x)
#pragma omp target exit data map(release : x)
#pragma omp target map(present, alloc : x)
    x = 5;
  }
  CHECK(x == 5 && !PRESENT(&x));
}

static void an_implicit_map_accepts_a_mapped_part(void) {
  int a[100] = {0};
#pragma omp target data map(tofrom : a[40 : 10])
#pragma omp target
  a[45] = 7;
  CHECK(a[45] == 7 && !PRESENT(&a[45]));
}

static void a_pointer_may_point_below_its_section(void) {
  int a[100] = {0}, *p = a;
#pragma omp target data map(tofrom : p[90 : 10])
  {
#pragma omp target
    p[95] = 3;
    CHECK(a[95] == 0);
  }
  CHECK(a[95] == 3);
}

static void device_addresses_reach_the_host(void) {
  int a[4] = {1, 2, 3, 4}, *p = a, *copy, *other;
#pragma omp target data map(tofrom : a)
  {
#pragma omp target data use_device_ptr(p)
    copy = p;
#pragma omp target data use_device_addr(a)
    other = a;
    CHECK(copy != a && copy == other && copy == omp_get_mapped_ptr(a, omp_get_default_device()));
#pragma omp target is_device_ptr(copy)
    copy[3] = 9;
  }
  CHECK(a[3] == 9);
}

static void firstprivate_data_is_a_copy(void) {
  struct {
    double values[40];
  } big = {{[39] = 2.5}};
  float scale = 4, result = 0;
#pragma omp target firstprivate(big, scale) map(from : result)
  result = big.values[39] *= scale;
  CHECK(result == 10 && big.values[39] == 2.5);
}

#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define FORTY(f) TEN(f, 1) TEN(f, 2) TEN(f, 3) TEN(f, 4)
#define DECLARE(n) long v##n = n;
#define WEIGH(n) +v##n *n
static void a_kernel_takes_any_number_of_arguments(void) {
  FORTY(DECLARE)
  long sum = 0;
#pragma omp target map(from : sum)
  sum = FORTY(WEIGH);
  CHECK(sum == FORTY(WEIGH));
}

int main(void) {
  only_the_first_and_last_reference_copy();
  delete_zeroes_the_count_but_spares_a_hold();
  an_implicit_map_accepts_a_mapped_part();
  a_pointer_may_point_below_its_section();
  device_addresses_reach_the_host();
  firstprivate_data_is_a_copy();
  a_kernel_takes_any_number_of_arguments();
}
