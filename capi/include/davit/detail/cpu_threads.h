// A kernel's threads on a CPU. The other side is backends/src/cpu/grid/abi.rs, and cpu_sweeps.h has
// the loops that run them.
#pragma once

struct __davit_request {
  unsigned short question, thread;
  unsigned block_x, detail;
  uint64_t value;
};

struct __davit_start {
  uint3 thread, block, block_size, grid_size;
  unsigned end_x;
  const void *arguments;
  __davit_request *request;
  void *runtime, *wait;
};

struct __davit_place : __davit_start {
  bool has_asked = false;
  __device__ __forceinline__ __davit_place(const __davit_start &start) : __davit_start(start) {}
};

// The calling thread's. `davit cc` hands it from function to function as a hidden argument, so it
// lives in registers wherever they are inlined.
extern "C" __device__ __davit_place *__davit_here();

#define __nvvm_read_ptx_sreg_tid_x() __davit_here()->thread.x
#define __nvvm_read_ptx_sreg_tid_y() __davit_here()->thread.y
#define __nvvm_read_ptx_sreg_tid_z() __davit_here()->thread.z
#define __nvvm_read_ptx_sreg_ctaid_x() __davit_here()->block.x
#define __nvvm_read_ptx_sreg_ctaid_y() __davit_here()->block.y
#define __nvvm_read_ptx_sreg_ctaid_z() __davit_here()->block.z
#define __nvvm_read_ptx_sreg_ntid_x() __davit_here()->block_size.x
#define __nvvm_read_ptx_sreg_ntid_y() __davit_here()->block_size.y
#define __nvvm_read_ptx_sreg_ntid_z() __davit_here()->block_size.z
#define __nvvm_read_ptx_sreg_nctaid_x() __davit_here()->grid_size.x
#define __nvvm_read_ptx_sreg_nctaid_y() __davit_here()->grid_size.y
#define __nvvm_read_ptx_sreg_nctaid_z() __davit_here()->grid_size.z
#include <__clang_cuda_builtin_vars.h>

enum __davit_question {
  __davit_ask_barrier,
  __davit_ask_shuffle,
  __davit_ask_ballot,
  __davit_ask_match,
  __davit_ask_active,
  __davit_ask_yield,
  __davit_ask_assertion,
  __davit_ask_trap
};

DAVIT_DEVICE unsigned __davit_thread() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Lets the block's other threads run, and returns the answer. `davit cc` decides how.
extern "C" __device__ uint64_t __davit_wait(void *wait, void *runtime);

DAVIT_DEVICE uint64_t __davit_ask(unsigned question, unsigned detail = 0, uint64_t value = 0) {
  __davit_place *here = __davit_here();
  __davit_request *request = here->request;
  request->question = question, request->detail = detail, request->value = value;
  if (!here->has_asked) request->thread = __davit_thread(), request->block_x = blockIdx.x;
  here->has_asked = true;
  return __davit_wait(here->wait, here->runtime);
}

// `davit cc` also calls this before each volatile access, which keeps a warp in step and lets a
// thread wait for another.
extern "C" __device__ __forceinline__ __attribute__((used)) void __davit_yield() {
  __davit_ask(__davit_ask_yield);
}

#define DAVIT_LINE unsigned line = __builtin_LINE()

// The first is a builtin of clang's.
#define __syncthreads __davit_syncthreads
DAVIT_DEVICE void __syncthreads(DAVIT_LINE) { __davit_ask(__davit_ask_barrier, line); }
DAVIT_DEVICE int __syncthreads_count(int vote, DAVIT_LINE) {
  return (int)__davit_ask(__davit_ask_barrier, line, vote != 0);
}
DAVIT_DEVICE int __syncthreads_or(int vote, DAVIT_LINE) {
  return __syncthreads_count(vote, line) != 0;
}
DAVIT_DEVICE int __syncthreads_and(int vote, DAVIT_LINE) { return !__syncthreads_or(!vote, line); }

DAVIT_DEVICE unsigned __activemask(DAVIT_LINE) { return __davit_ask(__davit_ask_active, line); }
DAVIT_DEVICE unsigned __ballot_sync(unsigned mask, int vote) {
  return __davit_ask(__davit_ask_ballot, mask, vote != 0);
}
DAVIT_DEVICE void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
DAVIT_DEVICE unsigned __davit_match(unsigned mask, uint64_t bits) {
  return __davit_ask(__davit_ask_match, mask, bits);
}
DAVIT_DEVICE uint64_t __davit_shuffle(unsigned mask, uint64_t bits, size_t, unsigned lane) {
  return __davit_ask(__davit_ask_shuffle | lane << 8, mask, bits);
}

// A block has one core.
DAVIT_DEVICE void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
DAVIT_DEVICE void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
DAVIT_DEVICE void __threadfence_system() { __threadfence(); }
// It costs no more than a relaxed one here.
#define DAVIT_ATOMIC_ORDER __ATOMIC_SEQ_CST

extern "C" {
__device__ int __davit_dprintf(int, const char *, ...) __asm__("dprintf");
__device__ int __davit_clock_gettime(int, timespec *) __asm__("clock_gettime");
}

DAVIT_DEVICE long long clock64() {
  timespec now;
  __davit_clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}
DAVIT_DEVICE void __nanosleep(unsigned nanoseconds) {
  long long end = clock64() + nanoseconds;
  do __davit_yield();
  while (clock64() < end);
}

[[noreturn]] DAVIT_DEVICE void __trap() {
  __davit_ask(__davit_ask_trap);
  __builtin_unreachable();
}

[[noreturn]] DAVIT_DEVICE void __assert_fail(const char *text, const char *file, unsigned line,
                                             const char *function) {
  __davit_dprintf(2, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
                  file, line, function, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
                  threadIdx.y, threadIdx.z, text);
  __davit_ask(__davit_ask_assertion, line);
  __builtin_unreachable();
}

#ifdef __DAVIT_CPU__
#include "cpu_sweeps.h"
#endif
