// Every kind of launch from several threads, in bursts between pauses that outlast all of Davit's
// timers: workers end, timers stop, and all has to start again.
//
//   soak BURSTS MILLISECONDS PAUSE_MILLISECONDS   prints resident KiB and threads after each burst
#include "check.h"
#include <omp.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 6, MOST = 1 << 18 };
static double deadline;

static void one_round(long *data, unsigned *seed) {
  long n = 1 + rand_r(seed) % (MOST >> rand_r(seed) % 14), sum = 0;
  int device = rand_r(seed) % omp_get_num_devices(), width = 1 + rand_r(seed) % 200, turn = 0, seen = 0;
#pragma omp target enter data map(alloc : data[ : n]) device(device) nowait depend(out : data)
#pragma omp target teams distribute parallel for device(device) nowait depend(inout : data)
  for (long i = 0; i < n; i++) data[i] = i;
#pragma omp target parallel for schedule(dynamic, 64) device(device) nowait depend(inout : data)
  for (long i = 0; i < n; i++) data[i] *= 2;
  if (rand_r(seed) % 2) {
#pragma omp task depend(in : data) shared(seen)
    seen = 1;
  } else {
    seen = 1;
  }
#pragma omp target teams num_teams(3) thread_limit(width) device(device) depend(inout : data) reduction(+ : sum)
#pragma omp parallel reduction(+ : sum)
  {
    int me = omp_get_team_num() * width + omp_get_thread_num();
#pragma omp barrier
    for (long i = me; i < n; i += 3 * width) sum += data[i];
  }
#pragma omp target exit data map(release : data[ : n]) device(device) nowait
  if (rand_r(seed) % 50 == 0) {
#pragma omp target parallel num_threads(4) device(device) map(turn)
    {
      while (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) != 3 - omp_get_thread_num()) {}
      __atomic_add_fetch(&turn, 1, __ATOMIC_RELEASE);
    }
    CHECK(turn == 4);
  }
#pragma omp taskwait
  CHECK(sum == n * (n - 1) && seen);
}

static void *work(void *start) {
  unsigned seed = (size_t)start;
  long *data = malloc(MOST * sizeof *data);
  do one_round(data, &seed);
  while (omp_get_wtime() < deadline);
  free(data);
  return NULL;
}

static long status(const char *field) {
  char text[4096] = "";
  FILE *file = fopen("/proc/self/status", "r");
  CHECK(file && fread(text, 1, sizeof text - 1, file) && !fclose(file));
  return atol(strstr(text, field) + strlen(field));
}

int main(int argc, char **argv) {
  for (size_t burst = 0; burst < atoi(argv[1]); burst++) {
    deadline = omp_get_wtime() + atoi(argv[2]) / 1e3;
    pthread_t threads[THREADS];
    // One thread alone gets help, and several do not.
    size_t count = burst % 3 ? THREADS : 0;
    for (size_t i = 0; i < count; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)(100 * burst + i)));
#pragma omp parallel num_threads(1 + burst % 2)
    work((void *)(100 * burst + 50 + omp_get_thread_num()));
    for (size_t i = 0; i < count; i++) CHECK(!pthread_join(threads[i], NULL));
    if (burst % 4 == 3) CHECK(omp_pause_resource(omp_pause_soft, 0) == 0);
    usleep(1000 * atoi(argv[3]));
    printf("%ld %ld\n", status("VmRSS:"), status("Threads:"));
  }
}
