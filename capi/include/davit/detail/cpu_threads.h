// A kernel's threads on a CPU. `davit cc` gives these functions their meaning; see
// compiler/src/cpu/primitives.rs.
#pragma once
#ifdef __HIP__
// clang knows no builtin of NVIDIA's then. It only checks this code.
__device__ void __syncthreads();
__device__ unsigned __davit_register();
#define __nvvm_read_ptx_sreg_tid_x __davit_register
#define __nvvm_read_ptx_sreg_tid_y __davit_register
#define __nvvm_read_ptx_sreg_tid_z __davit_register
#define __nvvm_read_ptx_sreg_ntid_x __davit_register
#define __nvvm_read_ptx_sreg_ntid_y __davit_register
#define __nvvm_read_ptx_sreg_ntid_z __davit_register
#define __nvvm_read_ptx_sreg_ctaid_x __davit_register
#define __nvvm_read_ptx_sreg_ctaid_y __davit_register
#define __nvvm_read_ptx_sreg_ctaid_z __davit_register
#define __nvvm_read_ptx_sreg_nctaid_x __davit_register
#define __nvvm_read_ptx_sreg_nctaid_y __davit_register
#define __nvvm_read_ptx_sreg_nctaid_z __davit_register
__device__ unsigned __nvvm_atom_inc_gen_ui(unsigned *, unsigned);
__device__ unsigned __nvvm_atom_dec_gen_ui(unsigned *, unsigned);
#endif
#include <__clang_cuda_builtin_vars.h>

extern "C" {
__device__ __attribute__((const, nothrow)) unsigned __davit_cpu_number(), __davit_cpu_lane();
__device__ __attribute__((const, nothrow)) char *__davit_cpu_shared();
__device__ unsigned __davit_cpu_shuffle(unsigned mask, unsigned value, unsigned source);
__device__ unsigned __davit_cpu_ballot(unsigned mask, unsigned vote);
__device__ unsigned __davit_cpu_active(unsigned place);
__device__ void __davit_cpu_yield(bool must);
__device__ void __davit_cpu_service(unsigned which, unsigned detail);

__device__ int __davit_dprintf(int, const char *, ...) __asm__("dprintf");
__device__ int __davit_clock_gettime(int, timespec *) __asm__("clock_gettime");
}

// As in common/src/grid.rs.
enum { __davit_grid_barrier = 2, __davit_assertion, __davit_trap };

DAVIT_DEVICE unsigned __davit_thread() { return __davit_cpu_number(); }
DAVIT_DEVICE unsigned __lane_id() { return __davit_cpu_lane(); }

// The count only ever grows, so it needs no first value.
DAVIT_DEVICE int __syncthreads_count(int vote) {
  __shared__ unsigned votes;
  unsigned before = votes;
  __syncthreads();
  __atomic_fetch_add(&votes, vote != 0, __ATOMIC_RELAXED);
  __syncthreads();
  return votes - before;
}
DAVIT_DEVICE int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
DAVIT_DEVICE int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }

DAVIT_DEVICE unsigned __activemask() { return __davit_cpu_active(0); }
DAVIT_DEVICE unsigned __ballot_sync(unsigned mask, int vote) {
  return __davit_cpu_ballot(mask, vote != 0);
}
DAVIT_DEVICE void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
DAVIT_DEVICE unsigned __davit_shuffle(unsigned mask, unsigned word, unsigned lane) {
  return __davit_cpu_shuffle(mask, word, lane);
}
// Each turn finds the lanes that are like the first one left.
DAVIT_DEVICE unsigned __davit_match(unsigned mask, uint64_t bits) {
  unsigned own = 0;
  for (unsigned left = __ballot_sync(mask, 1), alike; left; left &= ~alike) {
    unsigned first = __builtin_ctz(left), low = __davit_shuffle(mask, bits, first);
    bool is_alike = bits == (low | (uint64_t)__davit_shuffle(mask, bits >> 32, first) << 32);
    alike = __ballot_sync(mask, is_alike);
    own = is_alike ? alike : own;
  }
  return own;
}

// An address in the shared space counts from this far below dynamic shared memory.
enum { __davit_shared_span = 1 << 20 };
DAVIT_DEVICE void *__cvta_shared_to_generic(size_t address) {
  return __davit_cpu_shared() + (address - __davit_shared_span);
}
DAVIT_DEVICE size_t __cvta_generic_to_shared(const void *pointer) {
  return (size_t)pointer - (size_t)__cvta_shared_to_generic(0);
}

// A CPU has one address space. The compiler reports a call of these that stays in a kernel.
__device__ unsigned __isGlobal(const void *) __asm__("unsupported: __isGlobal");
__device__ unsigned __isShared(const void *) __asm__("unsupported: __isShared");
__device__ unsigned __isConstant(const void *) __asm__("unsupported: __isConstant");
__device__ unsigned __isLocal(const void *) __asm__("unsupported: __isLocal");

// A block has one core.
DAVIT_DEVICE void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
DAVIT_DEVICE void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
DAVIT_DEVICE void __threadfence_system() { __threadfence(); }
#ifdef __DAVIT_CHECK__
// As on a GPU, it orders no other access.
#define DAVIT_ATOMIC_ORDER __ATOMIC_RELAXED
#else
// It costs no more than a relaxed one here.
#define DAVIT_ATOMIC_ORDER __ATOMIC_SEQ_CST
#endif

DAVIT_DEVICE long long clock64() {
  timespec now;
  __davit_clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}
DAVIT_DEVICE void __nanosleep(unsigned nanoseconds) {
  long long end = clock64() + nanoseconds;
  do __davit_cpu_yield(false);
  while (clock64() < end);
}

[[noreturn]] DAVIT_DEVICE void __trap() {
  __davit_cpu_service(__davit_trap, 0);
  __builtin_unreachable();
}

[[noreturn]] DAVIT_DEVICE void __assert_fail(const char *text, const char *file, unsigned line,
                                             const char *function) {
  __davit_dprintf(2, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
                  file, line, function, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
                  threadIdx.y, threadIdx.z, text);
  __davit_cpu_service(__davit_assertion, line);
  __builtin_unreachable();
}

#ifdef __DAVIT_CPU__
extern "C" __device__ __attribute__((used, weak)) void __cxa_pure_virtual() { __trap(); }
#endif
