// What kernels get from the device runtime: globals, constructors, printf and generic mode.
#include "check.h"
#include <omp.h>

#pragma omp begin declare target
int base = 5;
struct Built {
  int value;
  Built() : value(*(volatile int *)&base + 2) {}
} built;
#pragma omp end declare target

int linked[3] = {1, 2, 3};
#pragma omp declare target link(linked)

int main() {
  int value = 0, threads = 0;
#pragma omp target map(value, threads, linked)
  {
    value = built.value + linked[2]++, base++;
    printf("a kernel prints %d\n", value);
    // A GPU gives a region in generic mode whole warps.
#pragma omp parallel num_threads(32)
#pragma omp atomic
    threads++;
  }
  CHECK(value == 10 && threads == 32 && linked[2] == 4 && base == 5);
#pragma omp target update from(base)
  CHECK(base == 6);
}
