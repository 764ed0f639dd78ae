// What programs do around the checker. All habits but the last three make one mistake three times.
#include "../check.h"
#include <omp.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 1000 };
static sigjmp_buf recovery;
static int a[N];

static void recover(int signal) { siglongjmp(recovery, 1); }

static void trip(void) {
  volatile char *closed = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *closed = 1;
}

static void mistake(void) {
  for (int i = 1, seen; i <= 3; i++) {
    a[1] = i;
#pragma omp target map(from : seen)
    seen = a[1];
    CHECK(seen == 0);
  }
}

static void intended(void) {
  int part[N], *spare = malloc(4), uses_spare = getpid() == 0;
#pragma omp target map(from : part)
  part[0] = uses_spare ? *spare : 1;
  CHECK(part[0] == 1);
}

// Each device's results replace the last one's, which the host has had its chance to read.
static void rivals(void) {
  int result = 0;
  for (int device = 0; device < 2; device++) {
#pragma omp target enter data map(to : result) device(device)
#pragma omp target map(result) device(device)
    result = device + 1;
  }
  for (int device = 0; device < 2; device++) {
#pragma omp target exit data map(from : result) device(device)
    CHECK(result == device + 1);
  }
}

// Each of these touches bytes that are stale, unfilled or outside, or leaves them behind.
static void correct(void) {
  struct { float x, y; } points[N] = {0};
  struct padded { char tag; double value; } made[8], kept[8];
  char text[64];
  float xs[N], scratch[N];
  int length;
#pragma omp target data map(to : points) map(alloc : made, text, scratch)
  {
    for (int i = 0; i < N; i++) a[i] = i;
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) a[i] = 0, scratch[i] = 1;
    points[3].y = 1;
#pragma omp target map(from : length)
    {
      for (int i = 0; i < 8; i++) made[i].tag = i, made[i].value = i;
      length = snprintf(text, sizeof text, "%d", a[5] + (int)points[3].x);
    }
#pragma omp target map(from : xs, kept) map(length) map(alloc : scratch)
    {
      for (int i = 0; i < N; i++) xs[i] = scratch[i];
      for (int i = 0; i < 8; i++) kept[i] = made[i];
      length += strlen(text);
    }
  }
  // The device's copy differs from the host's, but not because a kernel has written it.
  int five = 5, *there = omp_get_mapped_ptr(a, 0);
#pragma omp target update from(a)
  CHECK(!omp_target_memcpy(there, &five, sizeof five, 0, 0, 0, omp_get_initial_device()));
#pragma omp target map(a, length)
  length += a[0];
  CHECK(length == 7 && xs[9] == 1 && kept[7].value == 7);
}

int main(int argc, char **argv) {
#pragma omp target enter data map(to : a)
  if (!strcmp(argv[1], "intended")) return intended(), 0;
  if (!strcmp(argv[1], "rivals")) return rivals(), 0;
  if (!strcmp(argv[1], "correct")) return correct(), 0;
  if (!strcmp(argv[1], "handler")) signal(SIGSEGV, recover);
  mistake();
  if (!strcmp(argv[1], "handler") && !sigsetjmp(recovery, 1)) trip(), abort();
  if (!strcmp(argv[1], "crash")) trip();
  if (!strcmp(argv[1], "fork")) {
    int status;
    if (!fork()) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
  }
  puts("done");
#pragma omp target update to(present : argc) if (!strcmp(argv[1], "fatal"))
  return strcmp(argv[1], "status") ? 0 : 7;
}
