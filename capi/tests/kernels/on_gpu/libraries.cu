// What a library that calls NVIDIA's driver finds, and how its work is ordered with the program's.
#include <cuda_runtime.h>
#include <davit.h>
#include <unistd.h>

#include <thread>

#include "../../cuda/driver.h"
#include "../common.h"

__global__ void append(volatile int *digits, int digit) { *digits = *digits * 10 + digit; }

int *digits;

void append_slowly(void *digit) {
  usleep(20000);
  *digits = *digits * 10 + (long)digit;
}

void by_library(cudaStream_t stream, long digit) {
  DRIVER(cuLaunchHostFunc, stream, append_slowly, digit);
}

void expect_digits(int expected) {
  CHECK(*digits == expected);
  *digits = 0;
}

int current_gpu() {
  int device = -1;
  DRIVER(cuCtxGetDevice, &device);
  return device;
}

void contexts() {
  int count, can;
  OK(cudaGetDeviceCount(&count));
  if (count > 1) {
    unsigned flags;
    int is_active;
    OK(cudaDeviceCanAccessPeer(&can, 0, 1));
    DRIVER(cuDevicePrimaryCtxGetState, 1, &flags, &is_active);
    CHECK(!is_active);
  }
  std::thread([] {
    OK(cudaFree(nullptr));
    CHECK(current_gpu() == 0);
  }).join();
  OK(cudaSetDevice(count - 1));
  CHECK(current_gpu() == count - 1);
  int *there = zeros<int>(1);
  OK(cudaSetDevice(0));
  to_host(there, 1);
  OK(cudaFree(there));
  CHECK(current_gpu() == 0);
}

// No step of Davit's may let a library's later work overtake it.
void share(cudaStream_t stream) {
  int *scratch, value = 0;
  by_library(stream, 1);
  OK(cudaMallocAsync(&scratch, sizeof value, stream));
  OK(cudaMemcpyAsync(scratch, &value, sizeof value, cudaMemcpyHostToDevice, stream));
  OK(cudaFreeAsync(scratch, stream));
  OK(cudaLaunchHostFunc(stream, append_slowly, (void *)2));
  append<<<1, 1, 0, stream>>>(digits, 3);
  by_library(stream, 4);
  OK(cudaStreamSynchronize(stream));
  expect_digits(1234);
  by_library(stream, 5);
  while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
  expect_digits(5);
  by_library(stream, 6);
  OK(cudaDeviceSynchronize());
  expect_digits(6);
}

void share(cudaEvent_t event, cudaStream_t first, cudaStream_t second) {
  by_library(first, 1);
  OK(cudaEventRecord(event, first));
  DRIVER(cuStreamWaitEvent, second, event, 0);
  append<<<1, 1, 0, second>>>(digits, 2);
  by_library(second, 3);
  DRIVER(cuEventRecord, event, second);
  OK(cudaStreamWaitEvent(first, event));
  append<<<1, 1, 0, first>>>(digits, 4);
  by_library(first, 5);
  DRIVER(cuEventRecord, event, first);
  OK(cudaEventSynchronize(event));
  expect_digits(12345);
}

int main() {
  contexts();
  OK(cudaHostAlloc(&digits, sizeof *digits, cudaHostAllocMapped));
  *digits = 0;
  append<<<1, 1>>>(digits, 0);
  OK(cudaDeviceSynchronize());

  cudaStream_t blocking, apart, theirs;
  OK(cudaStreamCreate(&blocking));
  OK(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
  DRIVER(cuStreamCreate, &theirs, cudaStreamNonBlocking);
  for (auto stream : {cudaStream_t(), cudaStreamPerThread, blocking, apart, theirs}) share(stream);
  unsigned flags;
  OK(cudaStreamGetFlags(theirs, &flags));
  CHECK(flags == cudaStreamNonBlocking);

  // The default stream takes turns with the blocking ones, and a copy waits for it.
  by_library(0, 1);
  append<<<1, 1, 0, blocking>>>(digits, 2);
  by_library(blocking, 3);
  append<<<1, 1>>>(digits, 4);
  by_library(0, 5);
  to_host(zeros<int>(1), 1);
  expect_digits(12345);

  cudaEvent_t own, their_event;
  OK(cudaEventCreate(&own));
  DRIVER(cuEventCreate, &their_event, 0);
  for (auto event : {own, their_event}) share(event, apart, theirs);
  float milliseconds;
  OK(cudaEventElapsedTime(&milliseconds, own, their_event));
  CHECK(milliseconds >= 60);

  // A library may destroy its stream with the program's work in it.
  by_library(theirs, 1);
  append<<<1, 1, 0, theirs>>>(digits, 2);
  DRIVER(cuStreamDestroy_v2, theirs);
  OK(cudaEventDestroy(their_event));
  OK(cudaDeviceSynchronize());
  expect_digits(12);

  // A callback may submit work.
  auto submit = [](void *stream) { append<<<1, 1, 0, (cudaStream_t)stream>>>(digits, 7); };
  OK(cudaLaunchHostFunc(blocking, submit, apart));
  OK(cudaStreamSynchronize(blocking));
  OK(cudaStreamSynchronize(apart));
  expect_digits(7);

  davit_queue queue;
  davit_event event;
  CHECK(!davit_queue_from_cuda(apart, &queue) && !davit_event_from_cuda(own, &event));
  by_library(apart, 8);
  CHECK(!davit_event_record(event, queue));
  OK(cudaEventSynchronize(own));
  expect_digits(8);
  CHECK(davit_queue_from_cuda(&flags, &queue) == DAVIT_ERROR_BAD_HANDLE);
}
