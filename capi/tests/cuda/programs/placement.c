// Device memory is aligned as the driver's is, and neighbours on both sides are still copied.
#include "check.h"
#include <omp.h>
#include <stdint.h>

enum { SIZE = 2 << 20, COUNT = 8 };

int main(void) {
  for (size_t size = 1; size < 100000; size = 3 * size + 1)
    for (int i = 0; i < 3; i++) {
      char *host = malloc(size);
#pragma omp target enter data map(alloc : host[0 : size])
      CHECK((uintptr_t)omp_get_mapped_ptr(host, 0) % 256 == 0);
      CHECK((uintptr_t)omp_target_alloc(size, 0) % 256 == 0);
    }

  char *all = calloc(COUNT, SIZE);
  int neighbours = 0;
  for (char *a = all; a < all + COUNT * SIZE; a += 2 * SIZE) {
    char *b = a + SIZE;
    a[0] = 1, b[0] = 2;
#pragma omp target enter data map(alloc : a[0 : SIZE])
#pragma omp target enter data map(alloc : b[0 : SIZE])
    neighbours += (char *)omp_get_mapped_ptr(a, 0) + SIZE == omp_get_mapped_ptr(b, 0);
#pragma omp target update to(a[0 : SIZE], b[0 : SIZE])
#pragma omp target
    a[SIZE - 1] = b[0], b[SIZE - 1] = a[0];
#pragma omp target update from(a[0 : SIZE], b[0 : SIZE])
    CHECK(a[SIZE - 1] == 2 && b[SIZE - 1] == 1);
  }
  CHECK(neighbours > 0);
}
