// The steady state allocates nothing, and short-lived threads leave nothing behind.
#define _GNU_SOURCE
#include "native.h"
#include <malloc.h>
#include <pthread.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
static long allocations;
static void *counted(void *block) {
  return __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED), block;
}
void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *old, size_t size) { return counted(__libc_realloc(old, size)); }
int posix_memalign(void **block, size_t align, size_t size) {
  return !(*block = counted(__libc_memalign(align, size)));
}

static davit_kernel append;
static long value;

static davit_status nothing(davit_status so_far, void *data) { return so_far; }

static void a_round_of_work(davit_queue queue, davit_event event, long *data) {
  davit_arg args[] = {davit_arg_mapped(data), davit_arg_int(0)},
            plain[] = {davit_arg_pointer(data), args[1]};
  OK(davit_map(0, data, sizeof *data, DAVIT_MAP_TO, queue));
  OK(davit_launch(append, NULL, args, 2, queue));
  OK(davit_launch(append, NULL, plain, 2, queue));
  OK(davit_event_record(event, queue));
  OK(davit_queue_wait(queue, event));
  OK(davit_queue_callback(queue, nothing, NULL));
  OK(davit_unmap(0, data, sizeof *data, DAVIT_MAP_FROM, queue));
  OK(davit_queue_synchronize(queue));
}

static void *live_briefly(void *unused) {
  long data = 0;
  davit_queue queue;
  davit_event event = new_event();
  OK(davit_queue_of_thread(0, &queue));
  OK(davit_map(0, &data, sizeof data, DAVIT_MAP_TO, NULL));
  a_round_of_work(queue, event, &data);
  OK(davit_unmap(0, &data, sizeof data, 0, NULL));
  OK(davit_event_destroy(event));
  return NULL;
}

static size_t heap_after(int threads) {
  for (pthread_t thread; threads--;)
    CHECK(!pthread_create(&thread, NULL, live_briefly, NULL) && !pthread_join(thread, NULL));
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

int main(int argc, char **argv) {
  load_probes(argv);
  append = probe(0, "append");
  davit_queue queue = new_queue(0);
  davit_event event = new_event();
  OK(davit_map(0, &value, sizeof value, DAVIT_MAP_TO, NULL));
  // Buffers grow until they have seen the worst timing, so some early rounds allocate.
  for (long before = -1, tries = 0; before != allocations; tries++) {
    CHECK(tries < 50);
    before = allocations;
    for (int i = 0; i < 2000; i++) a_round_of_work(queue, event, &value);
  }

  size_t early = heap_after(5000), late = heap_after(100000);
  printf("heap: %zu bytes, then %zu; resident: %ld KiB\n", early, late, process_status("VmRSS:"));
  CHECK(late < early + (512 << 10));
}
