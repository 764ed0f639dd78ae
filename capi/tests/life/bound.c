// Uses one device, through its workers, and then lists its processes and the cores of their threads.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char block[16 << 20];

int main(void) {
  int on_host = 1;
#pragma omp target parallel num_threads(3) map(on_host, block) device(2) nowait
#pragma omp single
  on_host = omp_is_initial_device();
#pragma omp taskwait
  char script[400];
  snprintf(script, sizeof script,
           "set -- %d $(grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d/ -f3 | grep -vx $$);"
           "echo $# processes; for p; do grep -hs Cpus_allowed_list /proc/$p/task/*/status; done | sort -u",
           getpid(), getpid());
  return on_host || system(script);
}
