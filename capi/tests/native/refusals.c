// Bad arguments are errors that change nothing, and structs of other releases are understood.
#define _GNU_SOURCE
#include "native.h"
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static void *fail_elsewhere(void *queue) {
  CHECK(!*davit_last_error());
  EXPECT(DAVIT_ERROR_NO_DEVICE, davit_device_initialize(77));
  OK(davit_queue_of_thread(0, queue));
  return NULL;
}

static void handles(void) {
  davit_queue queue = new_queue(0), own, again, orphan;
  davit_event event = new_event();
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_synchronize(NULL));
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_synchronize((davit_queue)event));
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_event_destroy((davit_event)&event));
  EXPECT(DAVIT_ERROR_INVALID, davit_map(1, &event, 1, 0, queue));
  SAYS("belongs to device 0");
  OK(davit_queue_destroy(queue));
  CHECK(new_queue(0) != queue);
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_destroy(queue));
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_event_record(event, queue));

  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, fail_elsewhere, &orphan) && !pthread_join(thread, NULL));
  SAYS("destroyed");
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_synchronize(orphan));
  OK(davit_queue_of_thread(0, &own) || davit_queue_of_thread(0, &again));
  CHECK(own == again);
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_destroy(own));
}

static void ranges(void) {
  char data[64] = "";
  void *block, *address, *unmapped = data + 40;
  size_t huge = SIZE_MAX / 2, zero = 0;
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, 64, &block));
  EXPECT(DAVIT_ERROR_INVALID, davit_alloc(0, 9, 64, &address));
  EXPECT(DAVIT_ERROR_INVALID, davit_alloc(0, DAVIT_MEMORY_DEVICE, 64, NULL));
  EXPECT(DAVIT_ERROR_OUT_OF_MEMORY, davit_alloc(0, DAVIT_MEMORY_DEVICE, SIZE_MAX, &address));
  EXPECT(DAVIT_ERROR_BAD_FREE, davit_free(1, block));
  EXPECT(DAVIT_ERROR_INVALID, davit_copy(0, block, DAVIT_HOST, NULL, 1, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_copy(0, block, DAVIT_HOST, data, SIZE_MAX, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_fill(0, (char *)block + 8, 0, 64, NULL));
  SAYS("past the end");
  EXPECT(DAVIT_ERROR_INVALID,
         davit_copy_strided(0, block, &zero, 0, block, &zero, 1, 1, &huge, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_map(0, NULL, 8, 0, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_map(0, data, SIZE_MAX, 0, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_map(0, data, 8, 0x10, NULL));

  OK(davit_map(0, data, 16, DAVIT_MAP_TO, NULL));
  davit_item items[] = {{sizeof *items, data + 32, 16}, {sizeof *items, data + 8, 16}};
  EXPECT(DAVIT_ERROR_OVERLAP, davit_batch(0, DAVIT_OP_MAP, items, 2, NULL));
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_translate(0, data + 32, &address));
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_attach(0, &unmapped, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_update(0, data, 16, 0, NULL));
  davit_arg args[] = {davit_arg_mapped(unmapped), {77}};
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_launch(probe(0, "raise_flag"), NULL, args, 1, NULL));
  EXPECT(DAVIT_ERROR_INVALID, davit_launch(probe(0, "raise_flag"), NULL, args, 2, NULL));
  OK(davit_unmap(0, data, 16, DAVIT_MAP_PRESENT, NULL));
}

static void images(void) {
  davit_image image;
  davit_kernel kernel;
  EXPECT(DAVIT_ERROR_SYSTEM, davit_image_load_file(0, "no such\nfile", &image));
  SAYS("no such\\nfile");
  EXPECT(DAVIT_ERROR_SYSTEM, davit_image_load_file(0, "/dev/zero", &image));
  EXPECT(DAVIT_ERROR_BAD_IMAGE, davit_image_load(0, "text", 4, &image));
  EXPECT(DAVIT_ERROR_NOT_FOUND, davit_image_kernel(probes[0], "counter", &kernel));
  EXPECT(DAVIT_ERROR_NOT_FOUND, davit_image_kernel(probes[0], "usleep", &kernel));

  // Neither is read: the file is all holes, and the memory is closed.
  char path[32];
  size_t size = ((size_t)4 << 30) + 1;
  int file = memfd_create("huge", 0);
  CHECK(!ftruncate(file, size) && sprintf(path, "/proc/self/fd/%d", file));
  EXPECT(DAVIT_ERROR_SYSTEM, davit_image_load_file(0, path, &image));
  SAYS("the limit is 4 GiB");
  void *bytes = mmap(NULL, size, PROT_NONE, MAP_SHARED, file, 0);
  EXPECT(DAVIT_ERROR_BAD_IMAGE, davit_image_load(0, bytes, size, &image));
  SAYS("the limit is 4 GiB");
}

static void structs_of_other_sizes(void) {
  davit_properties unsized = {0}, older = {offsetof(davit_properties, name), .name = "kept"};
  EXPECT(DAVIT_ERROR_INVALID, davit_device_properties(0, &unsized));
  OK(davit_device_properties(0, &older));
  CHECK(!strcmp(older.kind, "cpu") && !strcmp(older.name, "kept"));

  long data[2];
  struct {
    davit_item item;
    long added;
  } newer[] = {{{sizeof *newer, data, 8}}, {{sizeof *newer, data + 1, 8}, 1}};
  EXPECT(DAVIT_ERROR_UNSUPPORTED, davit_batch(0, DAVIT_OP_MAP, &newer->item, 2, NULL));
  newer[1].added = 0;
  OK(davit_batch(0, DAVIT_OP_MAP, &newer->item, 2, NULL));
  OK(davit_unmap(0, data + 1, 8, DAVIT_MAP_PRESENT, NULL));
}

int main(int argc, char **argv) {
  load_probes(argv);
  handles();
  ranges();
  images();
  structs_of_other_sizes();
}
