// Threads, tasks and a queue for a trace, and then the ending that the argument names.
#include "../check.h"
#include <davit.h>
#include <omp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

void __tgt_set_info_flag(unsigned);
int __tgt_activate_record_replay(long, unsigned long, void *, _Bool, _Bool, unsigned long *);

int main(int argc, char **argv) {
  int x = 0;
  if (!strcmp(argv[1], "quiet")) return 0;
  if (!strcmp(argv[1], "replay")) return !__tgt_activate_record_replay(0, 0, NULL, 0, 0, NULL);
  if (!strcmp(argv[1], "log")) {
#pragma omp target enter data map(to : x)
    __tgt_set_info_flag(0x20);
#pragma omp target update from(x)
    __tgt_set_info_flag(0);
#pragma omp target update to(x)
    return 0;
  }
  CHECK(!chdir("/"));
#pragma omp parallel num_threads(3) firstprivate(x)
  for (int i = 0; i < 1000; i++) {
#pragma omp target map(x)
    x++;
  }
#pragma omp target map(x) nowait
  x++;
#pragma omp taskwait
  davit_queue queue;
  void *there = omp_target_alloc(100, 1);
  CHECK(!davit_queue_create(1, &queue) && !davit_fill(1, there, 0, 100, queue));
  CHECK(!davit_queue_synchronize(queue));
#line 7 "a \"quoted\\\" é.c"
#pragma omp target update to(present : x) if (!strcmp(argv[1], "fatal"))
#pragma omp target map(x)
  x++;
  if (atoi(argv[1])) raise(atoi(argv[1]));
}
