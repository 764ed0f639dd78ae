// Every device has its own globals; link and indirect work; kernels know their device.
#include "check.h"
#include <omp.h>

#pragma omp begin declare target
int counter = 5;
struct Built {
  int where;
  Built() : where(omp_get_device_num()) {}
} built;
#pragma omp end declare target

int linked[3] = {1, 2, 3};
#pragma omp declare target link(linked)

int read_counter() { return counter; }
#pragma omp declare target enter(read_counter) indirect

int main() {
  CHECK(omp_get_num_devices() == 4 && omp_get_initial_device() == 4);
  for (int d = 0; d < 4; d++) {
    CHECK(omp_target_is_present(&counter, d) && !omp_target_is_present(linked, d));
#pragma omp target device(d) map(linked)
    counter += d + linked[0]++;
  }
  CHECK(counter == 5 && linked[0] == 5);
  for (int d = 0; d < 4; d++) {
    int where = -1, called = -1, (*function)() = read_counter;
#pragma omp target device(d) map(from : where, called)
    where = built.where, called = function();
#pragma omp target exit data map(delete : counter) device(d)
#pragma omp target update from(counter) device(d)
    CHECK(counter == 5 + 2 * d + 1 && where == d && called == counter);
    counter = 0;
  }
}
