// Threads that offload until the process ends, a millisecond or two in.
//
//   restless ENDING THREADS FILE   FILE counts the first thread's finished kernels
#include "../check.h"
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static sigjmp_buf recovery;
static _Atomic int all_fail;

static void step(void) {
  int x = 0;
#pragma omp target map(x)
  x++;
}

static void fail(void) {
  int absent;
#pragma omp target update to(present : absent)
}

static void *keep_stepping(void *unused) {
  while (!all_fail) step();
  return fail(), NULL;
}

// As MPI libraries and Fortran runtimes do, once they have printed a backtrace.
static void step_aside(int number) { signal(number, SIG_DFL), raise(number); }
static void recover(int number) { siglongjmp(recovery, 1); }

int main(int argc, char **argv) {
  const char *ending = argv[1];
  int file = open(argv[3], O_RDWR | O_CREAT | O_TRUNC, 0644);
  CHECK(!ftruncate(file, sizeof(long)));
  volatile long *done = mmap(NULL, sizeof(long), PROT_WRITE, MAP_SHARED, file, 0);
  if (!strcmp(ending, "handled")) signal(SIGSEGV, step_aside);
  if (!strcmp(ending, "recovered")) signal(SIGSEGV, recover);
  step();
  pthread_t thread;
  for (int i = 1; i < atoi(argv[2]); i++) CHECK(!pthread_create(&thread, NULL, keep_stepping, NULL));
  if (!strcmp(ending, "recovered") && !sigsetjmp(recovery, 1)) raise(SIGSEGV);
  while (*done < 600) step(), ++*done;
  if (!strcmp(ending, "terminated")) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 500000}, NULL));
    // Another thread may take the signal, and the work done from then on is in no trace.
    for (int is_alone = atoi(argv[2]) == 1;;) step(), *done += is_alone;
  }
  if (!strcmp(ending, "failed")) all_fail = 1, fail();
  if (!strcmp(ending, "aborted")) abort();
  if (!strcmp(ending, "handled")) raise(SIGSEGV);
}
