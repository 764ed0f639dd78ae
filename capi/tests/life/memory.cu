// How much memory programs of several kinds take. Each prints its figures, in MiB, and checks them.
//
//   memory SCENE SCALE
#include "native.h"
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <string>
#include <vector>

const long MIB = 1 << 20;
long scale;
std::atomic<bool> may_go;

long resident() { return process_status("VmRSS:") >> 10; }

void expect_peak(long most) {
  long peak = process_status("VmHWM:") >> 10;
  printf("peak %ld\n", peak);
  CHECK(peak <= most);
}

void expect_to_fall_to(long most) {
  for (int turn = 0; turn < 600 && resident() > most; turn++) usleep(100000);
  printf("idle %ld\n", resident());
  CHECK(resident() <= most);
}

// Addresses that take no memory.
char *untouched(long size) {
  void *pages = mmap(0, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(pages != MAP_FAILED);
  return (char *)pages;
}

davit_queue blocked_queue(int device) {
  auto wait = [](davit_status so_far, void *) {
    while (!may_go) usleep(1000);
    return so_far;
  };
  davit_queue queue = new_queue(device);
  OK(davit_queue_callback(queue, wait, nullptr));
  return queue;
}

void one_array_at_a_time() {
  const long most = 128 * scale;
  for (int step = 0; step < 60; step++) {
    long size = (most / 4 + rand() % (most - most / 4)) * MIB + rand() % MIB;
    void *array;
    OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, size, &array));
    OK(davit_fill(0, array, 1, size, nullptr));
    OK(davit_free(0, array));
  }
  expect_peak(3 * most), expect_to_fall_to(32);
}

void beside_a_busy_queue() {
  davit_queue other = blocked_queue(1);
  for (long step = 0; step < 1000 * scale; step++) {
    void *scratch;
    OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, MIB, &scratch));
    OK(davit_fill(0, scratch, 1, MIB, nullptr));
    OK(davit_free(0, scratch));
  }
  may_go = true;
  OK(davit_queue_synchronize(other));
  expect_peak(64);
}

void among_waiting_queues() {
  davit_event opened = new_event();
  OK(davit_event_record(opened, blocked_queue(0)));
  for (long step = 0; step < 5000 * scale; step++) {
    void *scratch;
    davit_queue queue = new_queue(0);
    OK(davit_queue_wait(queue, opened));
    OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, 64, &scratch));
    OK(davit_fill(0, scratch, 0, 64, queue));
    OK(davit_free(0, scratch));
  }
  may_go = true;
  OK(davit_device_synchronize(0));
  expect_peak(40 * scale);
}

__global__ void touch(char *bytes) { bytes[(blockIdx.x * 256L + threadIdx.x) * 4096] = 1; }

void in_a_stream_s_order() {
  cudaStream_t stream;
  CHECK(!cudaStreamCreate(&stream));
  for (int step = 0; step < 1000; step++) {
    char *bytes;
    CHECK(!cudaMallocAsync(&bytes, 16 * scale * MIB, stream));
    touch<<<16 * scale, 256, 0, stream>>>(bytes);
    CHECK(!cudaFreeAsync(bytes, stream));
  }
  CHECK(!cudaStreamSynchronize(stream));
  expect_peak(128 * scale);
}

void many_mappings() {
  const long count = 1280000 * scale;
  char *all = untouched(count * 64);
  for (long i = 0; i < count; i++) OK(davit_map(0, all + i * 64, 64, 0, nullptr));
  printf("mapped %ld\n", resident());
  for (long i = 0; i < count; i++) OK(davit_unmap(0, all + i * 64, 64, 0, nullptr));
  expect_to_fall_to(32 + 2 * scale);
}

// Every call that would take more fails, and all work again once there is memory.
void with_the_heap_exhausted() {
  char *all = untouched(1024 * MIB);
  davit_queue queue = blocked_queue(0), spare;
  void *block;
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, 64, &block));
  std::vector<void *> ballast;
  ballast.reserve(1 << 20);
  rlimit limit = {rlim_t((process_status("VmSize:") << 10) + 64 * MIB), RLIM_INFINITY};
  CHECK(!setrlimit(RLIMIT_AS, &limit));
  for (long size = MIB; size >= 16; size /= 4)
    while (void *more = malloc(size)) ballast.push_back(more);

  long mapped = 0;
  davit_event event;
  auto until_refused = [](auto call) {
    davit_status status;
    while (!(status = call())) {
    }
    EXPECT(DAVIT_ERROR_OUT_OF_MEMORY, status);
  };
  until_refused([&] { return davit_map(0, all + mapped++ * 64, 64, 0, nullptr); });
  until_refused([&] { return davit_fill(0, block, 0, 64, queue); });
  until_refused([&] { return davit_queue_create(0, &spare); });
  until_refused([&] { return davit_event_create(&event); });
  CHECK(cudaMalloc(&block, MIB) == cudaErrorMemoryAllocation);
  may_go = true;
  OK(davit_queue_synchronize(queue));
  for (long i = 0; i < mapped - 1; i++) OK(davit_unmap(0, all + i * 64, 64, 0, nullptr));

  for (void *more : ballast) free(more);
  OK(davit_queue_create(0, &spare));
  OK(davit_map(0, all, MIB, 0, spare));
  OK(davit_queue_synchronize(spare));
  puts("recovered");
}

int main(int argc, char **argv) {
  const std::map<std::string, void (*)()> scenes = {
      {"arrays", one_array_at_a_time}, {"busy", beside_a_busy_queue},
      {"queues", among_waiting_queues}, {"stream", in_a_stream_s_order},
      {"mappings", many_mappings},     {"heap", with_the_heap_exhausted}};
  CHECK(argc == 3 && (scale = atol(argv[2])) > 0);
  scenes.at(argv[1])();
}
