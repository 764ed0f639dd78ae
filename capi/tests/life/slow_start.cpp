// A device's constructors run once, however long other threads have to wait for them.
#include "check.h"
#include <omp.h>
#include <unistd.h>

#pragma omp begin declare target
struct Slow {
  int value = 0;
  Slow() {
    if (!omp_is_initial_device()) sleep(3), puts("constructed"), fflush(stdout);
    value = 7;
  }
} slow;
#pragma omp end declare target

int main() {
#pragma omp parallel num_threads(3)
  {
    int seen = 0;
#pragma omp target map(from : seen)
    seen = slow.value;
    CHECK(seen == 7);
  }
}
