// Order within a queue, overlap between queues, events, and failures. Overlap is shown by logic:
// without it these would hang.
#include "native.h"

static void a_kernel_waits_for_a_flag_that_another_queue_sets(void) {
  davit_queue first = new_queue(0), second = new_queue(0);
  int flag = 0;
  bool done;
  submit(first, "wait_until", &flag, 0);
  OK(davit_queue_query(first, &done));
  CHECK(!done);
  submit(second, "raise_flag", &flag, 0);
  OK(davit_queue_synchronize(first));
  OK(davit_queue_query(first, &done));
  CHECK(done);
  OK(davit_queue_synchronize(second));
}

static void more_kernels_block_than_there_are_cores(void) {
  int arrived = 0;
  for (int i = 0; i < 150; i++) {
    davit_queue queue = new_queue(0);
    submit(queue, "meet", &arrived, 150);
    OK(davit_queue_destroy(queue));
  }
  OK(davit_device_synchronize(0));
  CHECK(arrived == 150);
}

static void a_wait_outlives_its_event_and_crosses_devices(void) {
  davit_queue first = new_queue(0), second = new_queue(1), idle = new_queue(0);
  davit_event start = new_event(), middle = new_event(), end = new_event();
  int flag = 0;
  long log = 0;
  bool done;
  double seconds;
  OK(davit_event_synchronize(end));
  EXPECT(DAVIT_ERROR_INVALID, davit_event_elapsed(start, end, &seconds));
  OK(davit_event_record(start, first));
  submit(first, "wait_until", &flag, 0);
  submit(first, "append", &log, 1);
  OK(davit_event_record(middle, first));
  OK(davit_queue_wait(second, middle));
  OK(davit_event_record(middle, idle));
  OK(davit_event_synchronize(middle));
  OK(davit_event_destroy(middle));
  submit(second, "append", &log, 2);
  submit(second, "append", &log, 3);
  OK(davit_event_record(end, second));
  OK(davit_event_query(end, &done));
  CHECK(!done && log == 0);
  EXPECT(DAVIT_ERROR_NOT_READY, davit_event_elapsed(start, end, &seconds));
  raise_flag(&flag);
  OK(davit_event_synchronize(end));
  OK(davit_event_elapsed(start, end, &seconds));
  CHECK(log == 123 && seconds > 0);
  OK(davit_event_elapsed(end, start, &seconds));
  CHECK(seconds < 0);
}

static davit_status remember(davit_status so_far, void *status) {
  *(davit_status *)status = so_far;
  return DAVIT_OK;
}

static davit_status wait_for_own_queue(davit_status so_far, void *queue) {
  return davit_queue_synchronize(queue);
}

static void a_failure_fails_what_depends_on_it(void) {
  davit_queue failing = new_queue(0), dependent = new_queue(1), unrelated = new_queue(0);
  davit_event event = new_event();
  long log = 0, unmapped, other = 0;
  davit_status seen = DAVIT_OK;
  bool done;
  submit(failing, "append", &log, 1);
  OK(davit_update(0, &unmapped, sizeof unmapped, DAVIT_MAP_TO, failing));
  submit(failing, "append", &log, 2);
  OK(davit_event_record(event, failing));
  OK(davit_queue_wait(dependent, event));
  submit(dependent, "append", &log, 3);
  OK(davit_queue_callback(dependent, remember, &seen));
  submit(unrelated, "append", &other, 7);

  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_queue_synchronize(dependent));
  SAYS("device 0");
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_event_synchronize(event));
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_queue_query(failing, &done));
  EXPECT(DAVIT_ERROR_NOT_PRESENT, davit_queue_synchronize(failing));
  OK(davit_queue_synchronize(unrelated));
  CHECK(done && log == 1 && other == 7 && seen == DAVIT_ERROR_NOT_PRESENT);

  submit(failing, "append", &log, 4);
  OK(davit_queue_synchronize(failing));
  CHECK(log == 14);
  OK(davit_queue_callback(failing, wait_for_own_queue, failing));
  EXPECT(DAVIT_ERROR_CALLBACK, davit_queue_synchronize(failing));
}

static void memory_and_images_outlast_the_work_that_is_queued(char **argv) {
  davit_queue queue = new_queue(0);
  davit_image image;
  davit_kernel append;
  int flag = 0;
  long result = 0;
  void *freed, *next;
  OK(davit_image_load_file(0, argv[1], &image));
  OK(davit_image_kernel(image, "append", &append));
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, sizeof result, &freed));
  davit_arg args[] = {davit_arg_pointer(freed), davit_arg_int(6)};
  submit(queue, "wait_until", &flag, 0);
  OK(davit_fill(0, freed, 0, sizeof result, queue));
  OK(davit_launch(append, NULL, args, 2, queue));
  OK(davit_copy(DAVIT_HOST, &result, 0, freed, sizeof result, queue));
  OK(davit_free(0, freed));
  OK(davit_image_unload(image));
  EXPECT(DAVIT_ERROR_BAD_FREE, davit_free(0, freed));
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_launch(append, NULL, args, 2, queue));
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, sizeof result, &next));
  raise_flag(&flag);
  OK(davit_queue_synchronize(queue));
  CHECK(result == 6 && next != freed);
}

static void count_completion(davit_interop interop, void *calls) {
  davit_interop_info info = {.struct_size = sizeof info};
  OK(davit_interop_describe(interop, &info));
  ++*(int *)calls;
}

static void an_interop_object_owns_a_queue(void) {
  int32_t cuda = 1;
  int flag = 0, calls = 0;
  bool done;
  davit_interop interop;
  davit_event event = new_event();
  davit_interop_info info = {.struct_size = sizeof info};
  OK(davit_interop_create(1, DAVIT_INTEROP_QUEUE, &cuda, 1, &interop));
  OK(davit_interop_describe(interop, &info));
  CHECK(info.runtime == DAVIT_RUNTIME_NATIVE && info.device_number == 1);
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_destroy(info.queue));
  submit(info.queue, "wait_until", &flag, 0);
  OK(davit_interop_on_completion(interop, count_completion, &calls));
  OK(davit_interop_flush(interop));
  OK(davit_interop_barrier_async(interop, event));
  OK(davit_event_query(event, &done));
  CHECK(!done && calls == 0);
  raise_flag(&flag);
  OK(davit_interop_barrier(interop));
  CHECK(calls == 1);
  OK(davit_interop_on_completion(interop, count_completion, &calls));
  OK(davit_interop_release(interop));
  CHECK(calls == 2);
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_interop_release(interop));
  EXPECT(DAVIT_ERROR_BAD_HANDLE, davit_queue_synchronize(info.queue));
}

int main(int argc, char **argv) {
  load_probes(argv);
  a_kernel_waits_for_a_flag_that_another_queue_sets();
  more_kernels_block_than_there_are_cores();
  a_wait_outlives_its_event_and_crosses_devices();
  a_failure_fails_what_depends_on_it();
  memory_and_images_outlast_the_work_that_is_queued(argv);
  an_interop_object_owns_a_queue();
}
