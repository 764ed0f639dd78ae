// Workers start late, keep to their device's cores, sleep when idle, and end at shutdown.
#define _GNU_SOURCE
#include "native.h"
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

// Whether no other thread gets on a core for a tenth of a second.
static bool others_sleep(void) {
  struct rusage before, after;
  getrusage(RUSAGE_SELF, &before);
  usleep(100000);
  getrusage(RUSAGE_SELF, &after);
  long cpu = (after.ru_utime.tv_sec + after.ru_stime.tv_sec - before.ru_utime.tv_sec -
              before.ru_stime.tv_sec) *
                 1000000 +
             after.ru_utime.tv_usec + after.ru_stime.tv_usec - before.ru_utime.tv_usec -
             before.ru_stime.tv_usec;
  return after.ru_nvcsw - before.ru_nvcsw <= 1 && cpu < 1000;
}

int main(int argc, char **argv) {
  cpu_set_t ours, theirs[2];
  char devices[64];
  int core = sched_getcpu();
  sched_getaffinity(0, sizeof ours, &ours);
  snprintf(devices, sizeof devices, "cpu,cpu@%d", core);
  setenv("DAVIT_DEVICES", devices, 1);
  load_probes(argv);
  OK(davit_device_initialize(0));
  davit_queue queues[] = {new_queue(0), new_queue(1)};
  OK(davit_queue_synchronize(queues[0]));
  CHECK(process_status("Threads:") == 1);

  for (int round = 0; round < 2; round++) {
    for (int d = 0; d < 2; d++) submit(queues[d], "get_cores", &theirs[d], 0);
    for (int d = 0; d < 2; d++) OK(davit_queue_synchronize(queues[d]));
    CHECK(CPU_EQUAL(&theirs[0], &ours) && CPU_COUNT(&theirs[1]) == 1 &&
          CPU_ISSET(core, &theirs[1]));
    CHECK(process_status("Threads:") >= 3);
    for (int tries = 0; !others_sleep(); tries++) CHECK(tries < 50);
    for (int d = 0; d < 2; d++) OK(davit_device_shutdown(d));
    for (int tries = 0; process_status("Threads:") > 1; tries++)
      CHECK(tries < 500 && !usleep(10000));
  }
}
