// Loads the plug-in after a parallel region, and then the library of late.c. Prints the device's cores.
#include "check.h"
#include <dlfcn.h>
#include <omp.h>

int main(void) {
  int threads = 0, result = 0, seen = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  threads++;
  void *plug_in = dlopen("./plug_in.so", RTLD_NOW);
  CHECK(threads == 2 && plug_in);
  void (*start)(int *) = dlsym(plug_in, "start");
  start(&result);
#pragma omp task depend(in : result) shared(result, seen)
  seen = result;
#pragma omp taskwait
  CHECK(seen > 0);

  result = 0, start(&result);
  void *late = dlopen("./late.so", RTLD_LAZY);
  CHECK(late && ((int (*)(int *))dlsym(late, "read_after"))(&result) == seen);

  for (int round = 0; round < 2; round++) {
#pragma omp parallel num_threads(2)
    ((void (*)(void))dlsym(plug_in, "call_the_library"))();
    CHECK(((int (*)(int, int))dlsym(plug_in, "tgt_pause_resource"))(omp_pause_soft, 0) == 0);
    start(&result);
#pragma omp taskwait
  }
  printf("%d\n", seen);
}
