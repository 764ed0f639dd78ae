// probe IMAGE CASE: prints what the environment, or an executable image, has made of the devices.
#include "host.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

// The lines of a file in /proc that have `text`, and the number after it in the last.
static int count_in(const char *path, const char *text, long *number) {
  char line[512];
  int count = 0;
  FILE *file = fopen(path, "r");
  while (fgets(line, sizeof line, file))
    if (strstr(line, text)) count++, *number = atol(strstr(line, text) + strlen(text));
  return fclose(file), count;
}

// Each image on a cpu device has one segment of code.
static int count_images(void) {
  char line[512];
  int count = 0;
  FILE *file = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, file))
    count += strstr(line, "r-xp") && strstr(line, "davit-image");
  return fclose(file), count;
}

static void started(const char *when) { printf("%s %d, ", when, count_images()); }

static void *kill_soon(void *process) {
  usleep(rand() % 2000);
  CHECK(!kill((long)process, SIGKILL));
  return NULL;
}

static void die_at_random(int seed) {
  int a[1000] = {0}, *p = a;
  void *where;
  pthread_t killer;
  srand(seed);
  CHECK(!pthread_create(&killer, NULL, kill_soon, (void *)(long)look(0).process));
  while (RUN_ON(0, "bump", P(INOUT, p, 1000), S(IN, seed), S(OUT, where))) {
  }
  CHECK(status.result == OFFLOAD_PROCESS_DIED);
}

int main(int argc, char **argv) {
  char *image = image_of(argv[1]), *name = argv[2];
  CHECK(__offload_register_image(image));
  if (!strcmp(name, "init")) {
    started("registered"), look(0), started("used");
  } else if (!strcmp(name, "facts")) {
    for (int device = 0; device < _Offload_number_of_devices(); device++) {
      struct facts it = look(device);
      printf("%d is %d: %d cores, %zuK, %s %s %s, in %s with %s\n", it.device, it.physical,
             it.cores, it.stack >> 10, it.variables[0], it.variables[1], it.variables[2], it.folder,
             it.variables[3]);
    }
  } else if (!strcmp(name, "memory")) {
    int *p = malloc(8 << 20);
    long shared = 0, unused;
    RUN(NULL, with(P(NOCOPY, p, 2 << 20), 1, 0));
    count_in("/proc/self/status", "RssShmem:", &shared);
    printf("huge %d, ready %d\n", count_in("/proc/self/smaps", " dd hg", &unused) > 0,
           shared >= 16 << 10);
  } else if (!strcmp(name, "sleeps")) {
    struct rusage usage;
    for (int i = 0; i < 1000; i++) look(0);
    getrusage(RUSAGE_THREAD, &usage);
    // The side that is woken may take the other's core, and answer before that one has to wait.
    printf("slept %d\n", usage.ru_nvcsw + look(0).sleeps > 500);
  } else if (!strcmp(name, "default")) {
    struct facts it;
    __offload_offload1(__offload_target_acquire1(NULL, "a.c", 1), "look", 0, VARS(S(OUT, it)), NULL,
                       0, NULL, NULL);
    printf("on %d\n", it.device);
  } else if (!strcmp(name, "optional")) {
    CHECK(!__offload_init_library() && !ACQUIRE(0) && status.result == OFFLOAD_UNAVAILABLE);
    CHECK(!__offload_target_acquire(TARGET_MIC, 0, 1, NULL, "a.c", 1));
    _Offload_shared_free(memset(_Offload_shared_malloc(8), 0, 8));
    __offload_target_acquire(TARGET_MIC, 0, 0, NULL, "b.c", 2);
  } else if (!strcmp(name, "report")) {
    int x = 0;
    for (int turn = 0; turn < 3; turn++) {
      _Offload_report(turn == 2 ? 7 : !turn);
      CHECK(__offload_offload1(ACQUIRE(0), "speak", 0, VARS(S(IN, x)), (VarDesc2[]){{"x"}}, 0, NULL,
                               NULL));
    }
  } else if (!strcmp(name, "executable")) {
    CHECK(__offload_target_image_is_executable(image) &&
          !__offload_register_image(image_of(argv[1])));
    if (!RUN_ON(0, NULL)) return 3;
    struct facts it = look(1);
    CHECK(it.main_has_run && it.device == 1);
    __offload_unregister_image(image);
    CHECK(kill(it.process, 0) == -1);
  } else if (!strcmp(name, "crash")) {
    CHECK(!RUN_ON(0, "crash") && status.result == OFFLOAD_PROCESS_DIED && look(1).device == 1);
    __offload_offload1(__offload_target_acquire(TARGET_MIC, 0, 0, NULL, "b.c", 2), "look", 0, 0,
                       NULL, NULL, 0, NULL, NULL);
  } else {
    for (int round = 0, result; round < 1000 + 4; round++) {
      if (round >= 4) CHECK(wait(&result) > 0 && result == 0);
      if (round < 1000 && !fork()) die_at_random(round), _exit(0);
    }
  }
}
