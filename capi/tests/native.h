// What the tests of the native API share. Their first argument is the path of probes.so.
#include "check.h"
#include <davit.h>
#include <string.h>

#define EXPECT(status, call)                                                                       \
  do {                                                                                             \
    davit_status actual = (call);                                                                  \
    if (actual != (status)) fprintf(stderr, "status %d: %s\n", actual, davit_last_error());        \
    CHECK(actual == (status) && #call);                                                            \
  } while (0)
#define OK(call) EXPECT(DAVIT_OK, call)
#define SAYS(text) CHECK(strstr(davit_last_error(), text))

static davit_image probes[2];

static inline void load_probes(char **argv) {
  for (int device = 0; device < 2; device++)
    OK(davit_image_load_file(device, argv[1], &probes[device]));
}

static inline davit_kernel probe(int device, const char *name) {
  davit_kernel kernel;
  OK(davit_image_kernel(probes[device], name, &kernel));
  return kernel;
}

// Launches a probe that takes a pointer, and perhaps a number.
static inline void submit(davit_queue queue, const char *name, void *pointer, long number) {
  int device;
  OK(davit_queue_device(queue, &device));
  davit_arg args[] = {davit_arg_pointer(pointer), davit_arg_int(number)};
  OK(davit_launch(probe(device, name), NULL, args, 2, queue));
}

static inline davit_queue new_queue(int device) {
  davit_queue queue;
  OK(davit_queue_create(device, &queue));
  return queue;
}

static inline davit_event new_event(void) {
  davit_event event;
  OK(davit_event_create(&event));
  return event;
}

static inline void raise_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }

// A number from /proc/self/status, such as "Threads:".
static inline long process_status(const char *field) {
  char text[4096] = "";
  FILE *file = fopen("/proc/self/status", "r");
  CHECK(file && fread(text, 1, sizeof text - 1, file) && !fclose(file) && strstr(text, field));
  return atol(strstr(text, field) + strlen(field));
}
