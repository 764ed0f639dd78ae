// OpenMP 6.1's choice of what `use_device_ptr` gives for a pointer to nothing that is mapped.
#include "check.h"

int main(void) {
  int x = 0, *p = &x, *seen = &x;
#pragma omp target data use_device_ptr(fb_nullify : p)
  seen = p;
  CHECK(!seen);
#pragma omp target data use_device_ptr(fb_preserve : p)
  seen = p;
  CHECK(seen == &x);
#pragma omp target data map(x)
#pragma omp target data use_device_ptr(fb_nullify : p)
#pragma omp target is_device_ptr(p)
  *p = 1;
  CHECK(x == 1);
}
