// Prints how many devices there are, and what the host sees of a region's changes to its own copies.
#include <omp.h>
#include <stdio.h>

#ifdef GLOBAL
#pragma omp declare target
#endif
int global[2] = {1, 1};
#ifdef GLOBAL
#pragma omp end declare target
#endif

int main(void) {
  int local = 1, sum = 0;
#pragma omp target teams distribute parallel for map(to : local) map(always, tofrom : global[0 : 1]) reduction(+ : sum)
  for (int i = 0; i < 100; i++) {
    sum += i;
    if (i == 0) local = global[0] = 2;
    // The last may be on another thread.
    if (i == 99) sum += 10000 * !omp_is_initial_device();
  }
  printf("devices %d, local %d, global %d, sum %d\n", omp_get_num_devices(), local, global[0], sum);
}
