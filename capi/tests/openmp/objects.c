// Shared objects in one process each have their kernels, and lose their globals at dlclose.
#include "check.h"
#include <dlfcn.h>
#include <omp.h>

#ifdef LIBRARY
int calls;
#pragma omp declare target enter(calls)
int *add_calls(int *p) {
#pragma omp target map(present, alloc : p[0 : 1])
  p[0] += ++calls;
  return &calls;
}
#else
int main(int argc, char **argv) {
  char path[4096];
  snprintf(path, sizeof path, "%s.so", argv[0]);
  int total = 0;
#pragma omp target data map(tofrom : total)
  for (int round = 0; round < 3; round++) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    int *(*add_calls)(int *) = dlsym(library, "add_calls");
    add_calls(&total);
    int *global = add_calls(&total);
#pragma omp target map(total)
    total *= 2;
    CHECK(PRESENT(global) && !dlclose(library) && !PRESENT(global));
  }
  CHECK(total == 42);
}
#endif
