// A program's life on a GPU, and its mishaps. The argument names one.
#include "driver.h"
#include <omp.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WHEN(name) if (!strcmp(argv[1], name))

static void increment(char *bytes, long size) {
  char before = bytes[size - 1];
#pragma omp target map(bytes[0 : size])
  bytes[size - 1]++;
  CHECK(bytes[size - 1] == before + 1);
}

static void increment_one(void) { increment((char[]){0}, 1); }

static void faulty(void) {
  int *volatile nowhere = (int *)8, *pointer = nowhere;
#pragma omp target is_device_ptr(pointer) nowait
  *pointer = 1;
#pragma omp taskwait
}

// Leaves a line in the double's trace.
static void mark(const char *text) {
  FILE *file = fopen(getenv("DOUBLE_TRACE") ?: "/dev/null", "a");
  fprintf(file, "-- %s\n", text), fclose(file);
}

int main(int argc, char **argv) {
  mark("main");
  WHEN("count") printf("%d devices, the first %s\n", omp_get_num_devices(), ((const char *(*)(int))dlsym(RTLD_DEFAULT, "omp_get_uid_from_device"))(0));
  WHEN("late") atexit(increment_one);
  increment_one();
  WHEN("warm") {
    long size = atol(argv[2]);
    char *bytes = calloc(size, 1);
    for (int round = 0; round < 4; round++) mark("round"), increment(bytes, size);
    mark("end");
  }
  WHEN("fault") faulty();
  WHEN("mistake") {
    char kind = argv[2][0];
    int *place = kind == 'h' ? &argc : omp_target_alloc(8, 0) + 1;
#pragma omp target is_device_ptr(place) firstprivate(kind)
    kind == 't' ? __builtin_trap() : (void)(*place = 1);
  }
  WHEN("context") {
    void *theirs, *now;
    DRIVER(cuDevicePrimaryCtxRetain, &theirs, 1);
    DRIVER(cuCtxSetCurrent, theirs);
    increment_one();
    DRIVER(cuCtxGetCurrent, &now);
    CHECK(now == theirs);
  }
  WHEN("last_used") for (int device = 1, now; device >= 0; device--) {
    omp_set_default_device(device);
    increment_one();
    DRIVER(cuCtxGetDevice, &now);
    CHECK(now == device);
  }
  WHEN("fork") {
    int status;
    if (!fork()) increment_one(), _exit(0);
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 1);
    increment_one();
  }
  WHEN("memory") {
    // Each fits only once the pool has given back the last.
    for (long size = 60 << 20; size < 100 << 20; size += 10 << 20) increment(calloc(size, 1), size);
    increment(calloc(200 << 20, 1), 200 << 20);
  }
}
