// host LIBRARY CASE: what a host sees of two isolated devices that run hazards.c.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "native.h"

static char **arguments;

static davit_status run(int device, const char *name, void *pointer, long number) {
  davit_arg args[] = {davit_arg_pointer(pointer), davit_arg_int(number)};
  return davit_launch(probe(device, name), NULL, args, 2, NULL);
}

static long *shared_cell(int device) {
  long *cell;
  OK(davit_alloc(device, DAVIT_MEMORY_SHARED, sizeof *cell, (void **)&cell));
  return cell;
}

static pid_t child_of(int device) {
  long *number = shared_cell(device);
  OK(run(device, "own_number", number, 0));
  CHECK(*number != getpid());
  return *number;
}

// Prints the error. Work behind the fault fails, and the other device goes on.
static void fault(const char *kernel, const char *what) {
  long local = 0, *cell = shared_cell(1);
  void *pointer = !strcmp(what, "host") ? &local : !strcmp(what, "cell") ? cell : NULL;
  if (!strcmp(what, "foreign")) OK(davit_alloc(1, DAVIT_MEMORY_DEVICE, 8, &pointer));
  davit_queue first = new_queue(0), second = new_queue(0);
  submit(second, "naps", NULL, 100000000);
  submit(first, kernel, pointer, !strcmp(kernel, "divides") ? 0 : 8);
  submit(first, "store", cell, 1);
  *cell = 0;
  EXPECT(DAVIT_ERROR_DEVICE_LOST, davit_queue_synchronize(first));
  puts(davit_last_error());
  EXPECT(DAVIT_ERROR_DEVICE_LOST, davit_queue_synchronize(second));
  EXPECT(DAVIT_ERROR_DEVICE_LOST, run(0, "store", cell, 1));
  CHECK(*cell == 0 && local == 0);
  OK(run(1, "store", cell, 2));
  CHECK(*cell == 2);
}

static void output(void) {
  for (int turn = 0; turn < 4; turn++) {
    printf("host %d\n", turn);
    OK(run(turn % 2, "say", NULL, turn));
  }
}

// A global is the child's own, so its bytes go through the ring.
static void globals(void) {
  enum { SIZE = 3 << 20 };
  static char in[SIZE], out[SIZE];
  char *table, *block;
  for (int i = 0; i < SIZE; i++) in[i] = i % 251;
  OK(davit_image_global(probes[0], "table", (void **)&table, NULL));
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, SIZE, (void **)&block));
  OK(davit_copy(0, table, DAVIT_HOST, in, SIZE, NULL));
  OK(davit_fill(0, table + 5, 7, 2, NULL));
  OK(davit_copy_strided(0, table + 10, (size_t[]){2}, 0, table + 20, (size_t[]){3}, 1, 1,
                        (size_t[]){2}, NULL));
  OK(davit_copy(0, block, 0, table, SIZE, NULL));
  OK(davit_copy(DAVIT_HOST, out, 0, block, SIZE, NULL));
  in[5] = in[6] = 7, in[10] = 20, in[12] = 23;
  CHECK(!memcmp(in, out, SIZE));
  EXPECT(DAVIT_ERROR_INVALID, davit_copy(0, in, DAVIT_HOST, out, 8, NULL));
  SAYS("are not the device's memory");
}

// No address of the child's own is, or can become, memory of the host's.
static void apart(void) {
  unsigned long (*ranges)[2], count = 0;
  OK(davit_alloc(0, DAVIT_MEMORY_SHARED, 1 << 16, (void **)&ranges));
  OK(run(0, "survey", ranges, 0));
  int ends[2];
  CHECK(!pipe(ends));
  for (; **ranges && **ranges < 1ul << 47; ranges++, count++) {
    void *begin = (void *)**ranges;
    CHECK(write(ends[1], begin, 1) == -1 && errno == EFAULT);
    CHECK(mmap(begin, 1, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED_NOREPLACE, -1, 0) ==
          MAP_FAILED);
  }
  CHECK(count > 10);

  // The channel has no name, and is its owner's alone.
  int found = 0;
  for (int file = 0; file < 64; file++) {
    char path[32], name[64] = "";
    struct stat facts;
    sprintf(path, "/proc/self/fd/%d", file);
    if (readlink(path, name, sizeof name - 1) < 0 || !strstr(name, "davit-devices")) continue;
    CHECK(!fstat(file, &facts) && !facts.st_nlink && !(facts.st_mode & 077) && ++found);
  }
  CHECK(found == 1);
}

// Runs `body` as a host of its own.
static pid_t in_new_host(void (*body)(int), int number) {
  pid_t host = fork();
  if (!host) load_probes(arguments), body(number), _exit(0);
  return host;
}

static void report_and_hang(int pipe) {
  pid_t child = child_of(0);
  submit(new_queue(0), "naps", NULL, 100000000);
  CHECK(write(pipe, &child, sizeof child) > 0);
  pause();
}

static void hang(int unused) { pause(); }

static void orphan(void) {
  int ends[2];
  CHECK(!pipe(ends));
  pid_t host = in_new_host(report_and_hang, ends[1]), child;
  CHECK(read(ends[0], &child, sizeof child) > 0);
  struct pollfd watch = {syscall(SYS_pidfd_open, child, 0), POLLIN};
  CHECK(poll(&watch, 1, 0) == 0 && !kill(host, SIGKILL) && poll(&watch, 1, 60000) == 1);
}

// Hosts are killed at any point in starting their devices, whose processes then fall to us.
static void orphans(void) {
  CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
  for (int round = 0; round < 300; round++) {
    pid_t host = in_new_host(hang, 0);
    usleep(round * 10);
    CHECK(!kill(host, SIGKILL));
  }
  for (alarm(60); wait(NULL) > 0;) {
  }
  CHECK(errno == ECHILD);
}

// Loads, copies and launches until that fails.
static void *work(void *table) {
  static char bytes[200000];
  davit_status status = DAVIT_OK;
  davit_image image;
  for (int step = 0; !status; step++)
    status = step % 16 == 5 ? davit_image_load_file(0, arguments[1], &image)
             : step % 4     ? run(0, "naps", NULL, step % 3 * 40)
             : step % 8     ? davit_copy(0, table, DAVIT_HOST, bytes, sizeof bytes, NULL)
                            : davit_copy(DAVIT_HOST, bytes, 0, table, sizeof bytes, NULL);
  EXPECT(DAVIT_ERROR_DEVICE_LOST, status);
  SAYS("was killed by signal 9");
  return NULL;
}

static void kill_at_random(int seed) {
  pthread_t threads[3];
  void *table;
  pid_t child = child_of(0);
  OK(davit_image_global(probes[0], "table", &table, NULL));
  srand(seed);
  for (int i = 0; i <= seed % 3; i++) CHECK(!pthread_create(&threads[i], NULL, work, table));
  usleep(rand() % 3000);
  CHECK(!kill(child, SIGKILL));
  for (int i = 0; i <= seed % 3; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void scribble(int seed) { EXPECT(DAVIT_ERROR_DEVICE_LOST, run(0, "scribbles", NULL, seed)); }

// Four hosts at a time.
static void repeat(void (*body)(int), int count) {
  for (int round = 0, status; round < count + 4; round++) {
    if (round >= 4) CHECK(wait(&status) > 0 && status == 0);
    if (round < count) in_new_host(body, round);
  }
}

int main(int argc, char **argv) {
  const char *name = (arguments = argv)[2];
  if (!strcmp(name, "orphan")) return orphan(), orphans(), 0;
  if (!strcmp(name, "kills")) return repeat(kill_at_random, 1000), 0;
  if (!strcmp(name, "scribbles")) return repeat(scribble, 12), 0;
  load_probes(argv);
  if (!strcmp(name, "output")) return output(), 0;
  if (!strcmp(name, "globals")) return globals(), 0;
  if (!strcmp(name, "apart")) return apart(), 0;
  fault(name, argv[argc - 1]);
}
