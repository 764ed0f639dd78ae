// finding: a copy back overwrites byte 0 of a mapping of 400 bytes
#include "twin.h"
#include <davit.h>

PROGRAM {
  int *a = numbers(N);
  davit_queue queue;
  CHECK(!davit_queue_create(0, &queue));
  CHECK(!davit_map(0, a, N * sizeof *a, DAVIT_MAP_TO, NULL)); // mapped
  a[0] = 7;
  CHECK(!davit_unmap(0, a, N * sizeof *a, fixed ? 0 : DAVIT_MAP_FROM, queue)); // trips
  CHECK(!davit_queue_synchronize(queue));
}
