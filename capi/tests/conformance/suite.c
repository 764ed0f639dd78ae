// What every back end has to do, through the native API.
//
//   suite IMAGE [retry [large|rest]]
//
// It checks device 0, and copies to device 1, which may be of another kind.
//
// With `retry`, one call may fail. Its step is then cleaned up, and has to pass the second time.
// The large copies take longer than all the other steps, so they can be run apart.
#include "../check.h"
#include <davit.h>
#include <setjmp.h>
#include <string.h>

enum { HOST = DAVIT_HOST, TO = DAVIT_MAP_TO, FROM = DAVIT_MAP_FROM, MOST = 16 };

static const char *path;
static int retries;
static jmp_buf failed;

static void expect(davit_status wanted, davit_status status, int line) {
  if (status == wanted) return;
  CHECK(status != DAVIT_OK && *davit_last_error());
  if (retries-- > 0) longjmp(failed, 1);
  fprintf(stderr, "line %d: status %d: %s\n", line, status, davit_last_error());
  _Exit(99);
}
#define EXPECT(status, call) expect(status, call, __LINE__)
#define OK(call) EXPECT(DAVIT_OK, call)

// All that a step takes is noted here, and given back after it.
static struct Taken {
  int count;
  davit_queue queues[MOST];
  davit_event events[MOST];
  void *memory[2][MOST], *pinned;
  davit_image image;
  davit_interop interop;
} taken;

// The host's data is static, so that it outlives a failed step.
static struct {
  unsigned char a[1 << 19], b[1 << 19];
  long log;
  int values[4], *pointer;
} host;

static void clean_up(void) {
  // One of these may be the call that fails.
  for (int i = 0; i < MOST; i++)
    if (taken.queues[i])
      davit_queue_synchronize(taken.queues[i]), davit_queue_destroy(taken.queues[i]);
  if (taken.interop) davit_interop_release(taken.interop);
  for (int i = 0; i < MOST; i++) {
    if (taken.events[i]) OK(davit_event_destroy(taken.events[i]));
    for (int device = 0; device < 2; device++)
      if (taken.memory[device][i]) OK(davit_free(device, taken.memory[device][i]));
  }
  void *mapped[] = {host.a, host.values, &host.pointer};
  for (int i = 0; i < 3; i++) davit_unmap(0, mapped[i], 1, DAVIT_MAP_DELETE, NULL);
  if (taken.pinned) OK(davit_unpin(0, taken.pinned));
  if (taken.image) OK(davit_image_unload(taken.image));
  taken = (struct Taken){0};
}

static void *memory(int device, davit_memory_kind kind, size_t size) {
  void **place = &taken.memory[device][taken.count++];
  OK(davit_alloc(device, kind, size, place));
  return *place;
}

static davit_queue queue(int device) {
  davit_queue *place = &taken.queues[taken.count++];
  OK(davit_queue_create(device, place));
  return *place;
}

static davit_event event(void) {
  davit_event *place = &taken.events[taken.count++];
  OK(davit_event_create(place));
  return *place;
}

static davit_kernel kernel(const char *name) {
  davit_kernel found;
  if (!taken.image) OK(davit_image_load_file(0, path, &taken.image));
  OK(davit_image_kernel(taken.image, name, &found));
  return found;
}

static void append(davit_arg log, long digit, davit_queue on) {
  OK(davit_launch(kernel("append"), NULL, (davit_arg[]){log, davit_arg_int(digit)}, 2, on));
}

static void scramble(unsigned char *from, unsigned char *to, size_t size) {
  static unsigned seed;
  for (size_t i = 0; i < size; i++)
    from[i] = (seed = seed * 1103515245 + 12345) >> 24, to[i] = ~from[i];
}

static void round_trip(unsigned char *from, unsigned char *to, size_t size, davit_queue on) {
  unsigned char *there = memory(0, DAVIT_MEMORY_DEVICE, 2 * size + 1);
  scramble(from, to, size);
  OK(davit_copy(0, there + 1, HOST, from, size, on));
  OK(davit_copy(0, there + 1 + size, 0, there + 1, size, on));
  OK(davit_fill(0, there + 1 + size, 7, 1, on));
  OK(davit_copy(HOST, to, 0, there + 1 + size, size, on));
  if (on) OK(davit_queue_synchronize(on));
  CHECK(!memcmp(from + 1, to + 1, size - 1) && to[0] == 7);
}

static void copies(void) {
  round_trip(host.a, host.b, 3, NULL);
  round_trip(host.a, host.b, 100000, NULL);
}

static void large_copies(void) {
  enum { SIZE = (17 << 20) + 5 };
  static unsigned char from[SIZE], to[SIZE];
  round_trip(from, to, SIZE, NULL);
}

static void copies_in_a_queue(void) { round_trip(host.a, host.b, 1000, queue(0)); }

static void pinned_memory(void) {
  void *address;
  OK(davit_pin(0, host.a + 4096, 8192, &address));
  taken.pinned = host.a + 4096;
  round_trip(host.a, host.b, 20000, NULL);
  memset(host.a + 4096, 0, sizeof(long));
  append(davit_arg_pointer(address), 3, NULL);
  CHECK(host.a[4096] == 3);
}

static void memory_that_both_reach(void) {
  for (davit_memory_kind kind = DAVIT_MEMORY_HOST; kind <= DAVIT_MEMORY_SHARED; kind++) {
    long *log = memory(0, kind, sizeof *log);
    *log = 4;
    append(davit_arg_pointer(log), 2, NULL);
    CHECK(*log == 42);
  }
  void *none;
  EXPECT(DAVIT_ERROR_OUT_OF_MEMORY, davit_alloc(0, DAVIT_MEMORY_DEVICE, 1UL << 50, &none));
}

static void strided_copies(void) {
  unsigned char *there = memory(0, DAVIT_MEMORY_DEVICE, 4096);
  // Whole planes, planes that are no whole number of rows, and a source that repeats.
  size_t counts[] = {3, 4}, dense[] = {20, 5}, strides[][2] = {{80, 8}, {50, 7}, {9, 0}};
  for (int i = 0; i < 3; i++) {
    scramble(host.a, host.b, 4096);
    OK(davit_copy_strided(0, there, dense, HOST, host.a, strides[i], 5, 2, counts, NULL));
    OK(davit_copy_strided(HOST, host.b, strides[0], 0, there, dense, 5, 2, counts, NULL));
    for (size_t plane = 0; plane < 3; plane++)
      for (size_t row = 0; row < 4; row++) {
        size_t at = 80 * plane + 8 * row;
        CHECK(!memcmp(host.b + at, host.a + plane * strides[i][0] + row * strides[i][1], 5));
        CHECK(host.b[at + 5] == (unsigned char)~host.a[at + 5]);
      }
  }
}

static void mappings(void) {
  void *address;
  host.pointer = host.values, host.values[1] = 5, host.a[sizeof host.a - 1] = 9;
  OK(davit_map(0, host.a, sizeof host.a, TO, NULL));
  OK(davit_map(0, host.values, sizeof host.values, TO, NULL));
  OK(davit_map(0, &host.pointer, sizeof host.pointer, TO, NULL));
  OK(davit_attach(0, (void **)&host.pointer, NULL));
  OK(davit_translate(0, host.a, &address));
  CHECK(address != host.a && (size_t)address % 32 == (size_t)host.a % 32);
  OK(davit_launch(kernel("follow"), NULL, (davit_arg[]){davit_arg_mapped(&host.pointer)}, 1, NULL));
  CHECK(host.values[1] == 5);
  host.a[sizeof host.a - 1] = 0;
  OK(davit_unmap(0, &host.pointer, sizeof host.pointer, FROM, NULL));
  OK(davit_unmap(0, host.values, sizeof host.values, FROM, NULL));
  OK(davit_unmap(0, host.a, sizeof host.a, FROM, NULL));
  CHECK(host.values[1] == 6 && host.pointer == host.values && host.a[sizeof host.a - 1] == 9);
}

static void note_entry(const davit_entry *entry, void *seen) {
  *(int *)seen += entry->is_kernel ? !strcmp(entry->name, "mix")
                                   : !strcmp(entry->name, "counter") && entry->size == sizeof(long);
}

static void images(void) {
  void *counter;
  davit_kernel absent;
  int seen = 0;
  OK(davit_launch(kernel("count"), NULL, NULL, 0, NULL));
  OK(davit_image_global(taken.image, "counter", &counter, NULL));
  OK(davit_copy(HOST, &host.log, 0, counter, sizeof host.log, NULL));
  OK(davit_image_entries(taken.image, note_entry, &seen));
  CHECK(host.log == 41 && seen == 2);
  EXPECT(DAVIT_ERROR_NOT_FOUND, davit_image_kernel(taken.image, "counter", &absent));

  double *sum = memory(0, DAVIT_MEMORY_HOST, sizeof *sum);
  davit_arg args[] = {davit_arg_pointer(sum),  davit_arg_int(1),       davit_arg_float(0.5f),
                      davit_arg_int(1L << 20), davit_arg_double(0.25), davit_arg_int(-3)};
  OK(davit_launch(kernel("mix"), NULL, args, 6, NULL));
  CHECK(*sum == (1L << 20) - 1.25);
}

static void damaged_images(void) {
  davit_image image;
  FILE *file = fopen(path, "r");
  size_t size = fread(host.a, 1, sizeof host.a, file);
  fclose(file);
  EXPECT(DAVIT_ERROR_BAD_IMAGE, davit_image_load(0, "no image", 8, &image));
  // PTX may end well wherever it is cut.
  if (host.a[0] != '/')
    EXPECT(DAVIT_ERROR_BAD_IMAGE, davit_image_load(0, host.a, size / 2, &image));
}

static davit_status append_on_host(davit_status so_far, void *log) {
  *(long *)log = *(long *)log * 10 + 9;
  return DAVIT_OK;
}

static void queues_and_events(void) {
  long *log = memory(0, DAVIT_MEMORY_HOST, sizeof *log);
  davit_queue first = queue(0), second = queue(0);
  davit_event start = event(), end = event();
  double seconds;
  bool done;
  *log = 0;
  OK(davit_event_record(start, first));
  append(davit_arg_pointer(log), 1, first);
  OK(davit_event_record(end, first));
  OK(davit_queue_wait(second, end));
  append(davit_arg_pointer(log), 2, second);
  OK(davit_queue_callback(second, append_on_host, log));
  append(davit_arg_pointer(log), 3, second);
  OK(davit_event_record(end, second));
  OK(davit_queue_wait(first, end));
  append(davit_arg_pointer(log), 4, first);
  OK(davit_queue_synchronize(first));
  CHECK(*log == 12934);
  OK(davit_event_query(end, &done));
  OK(davit_event_elapsed(start, end, &seconds));
  CHECK(done && seconds >= 0 && seconds < 100);
  OK(davit_queue_query(first, &done));
  CHECK(done);
}

static void constructs_in_a_queue(void) {
  davit_queue on = queue(0);
  long *log = (long *)host.a;
  *log = 5;
  OK(davit_map(0, log, sizeof *log, TO, on));
  append(davit_arg_mapped(log), 6, on);
  OK(davit_unmap(0, log, sizeof *log, FROM, on));
  OK(davit_device_synchronize(0));
  CHECK(*log == 56);
}

// Nothing goes while work that uses it is pending, even once its queue has gone.
static void early_releases(void) {
  long *log = memory(0, DAVIT_MEMORY_HOST, sizeof *log);
  void *scratch = memory(0, DAVIT_MEMORY_DEVICE, 8);
  davit_queue on = queue(0);
  davit_event end = event();
  *log = 0;
  append(davit_arg_pointer(scratch), 0, on);
  append(davit_arg_pointer(log), 8, on);
  OK(davit_event_record(end, on));
  CHECK(!davit_free(0, scratch) && !davit_image_unload(taken.image) && !davit_queue_destroy(on));
  taken.memory[0][1] = taken.image = NULL, taken.queues[2] = NULL;
  OK(davit_event_synchronize(end));
  CHECK(*log == 8);
}

static void two_devices(void) {
  void *here = memory(0, DAVIT_MEMORY_DEVICE, 64), *there = memory(1, DAVIT_MEMORY_DEVICE, 64);
  davit_queue ours = queue(0), theirs = queue(1);
  davit_event filled = event();
  scramble(host.a, host.b, 64);
  OK(davit_fill(0, here, 3, 64, ours));
  OK(davit_event_record(filled, ours));
  OK(davit_queue_wait(theirs, filled));
  OK(davit_copy(1, there, 0, here, 64, theirs));
  OK(davit_queue_synchronize(theirs));
  OK(davit_copy(1, there, HOST, host.a, 32, NULL));
  OK(davit_copy(0, here, 1, there, 64, NULL));
  OK(davit_copy(HOST, host.b, 0, here, 64, NULL));
  CHECK(!memcmp(host.a, host.b, 32) && host.b[32] == 3 && host.b[63] == 3);
}

static void interop(void) {
  long *log = memory(0, DAVIT_MEMORY_HOST, sizeof *log);
  davit_interop_info info = {sizeof info};
  *log = 0;
  OK(davit_interop_create(0, DAVIT_INTEROP_QUEUE, NULL, 0, &taken.interop));
  OK(davit_interop_describe(taken.interop, &info));
  CHECK(!info.stream == (info.runtime == DAVIT_RUNTIME_NATIVE) && !info.stream == !info.context);
  append(davit_arg_pointer(log), 7, info.queue);
  OK(davit_interop_barrier(taken.interop));
  CHECK(*log == 7);
}

static void describe(void) {
  davit_properties properties = {sizeof properties};
  OK(davit_device_properties(0, &properties));
  CHECK(properties.memory && properties.compute_units && *properties.name && *properties.uid);
  printf("conformance of %s (%s)\n", properties.kind, properties.name);
}

int main(int argc, char **argv) {
  static void (*const steps[])(void) = {describe,
                                        copies,
                                        large_copies,
                                        copies_in_a_queue,
                                        pinned_memory,
                                        memory_that_both_reach,
                                        strided_copies,
                                        mappings,
                                        images,
                                        damaged_images,
                                        queues_and_events,
                                        constructs_in_a_queue,
                                        early_releases,
                                        two_devices,
                                        interop};
  static size_t step;
  CHECK(argc > 1);
  path = argv[1], retries = argc > 2;
  for (step = 0; step < sizeof steps / sizeof *steps; step++) {
    if (argc > 3 && step > 0 && (steps[step] == large_copies) == !!strcmp(argv[3], "large")) continue;
    if (setjmp(failed)) clean_up();
    steps[step]();
    clean_up();
  }
  for (int device = 0; device < 2; device++) {
    davit_statistics left = {sizeof left};
    CHECK(!davit_device_shutdown(device) || !davit_device_shutdown(device));
    CHECK(!davit_device_statistics(device, &left) && !left.mappings && !left.reserved_bytes);
  }
}
