// A kernel's threads on an NVIDIA GPU of compute capability 7.0 or later.
#pragma once
#include <__clang_cuda_builtin_vars.h>

DAVIT_DEVICE unsigned __davit_thread() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
DAVIT_DEVICE unsigned __lane_id() { return __nvvm_read_ptx_sreg_laneid(); }

DAVIT_DEVICE int __syncthreads_count(int vote) { return __nvvm_bar0_popc(vote); }
DAVIT_DEVICE int __syncthreads_or(int vote) { return __nvvm_bar0_or(vote); }
DAVIT_DEVICE int __syncthreads_and(int vote) { return __nvvm_bar0_and(vote); }

DAVIT_DEVICE unsigned __activemask() { return __nvvm_activemask(); }
DAVIT_DEVICE unsigned __ballot_sync(unsigned mask, int vote) {
  return __nvvm_vote_ballot_sync(mask, vote);
}
DAVIT_DEVICE void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }
DAVIT_DEVICE unsigned __davit_match(unsigned mask, uint64_t bits) {
  return __nvvm_match_any_sync_i64(mask, bits);
}
DAVIT_DEVICE unsigned __davit_shuffle(unsigned mask, unsigned word, unsigned lane) {
  return __nvvm_shfl_sync_idx_i32(mask, word, lane, 31);
}

#define DAVIT_SHARED_POINTER void __attribute__((address_space(3))) *
DAVIT_DEVICE void *__cvta_shared_to_generic(size_t address) {
  return (void *)(DAVIT_SHARED_POINTER)address;
}
DAVIT_DEVICE size_t __cvta_generic_to_shared(const void *pointer) {
  return (size_t)(DAVIT_SHARED_POINTER)pointer;
}

DAVIT_DEVICE unsigned __isGlobal(const void *pointer) { return __nvvm_isspacep_global(pointer); }
DAVIT_DEVICE unsigned __isShared(const void *pointer) { return __nvvm_isspacep_shared(pointer); }
DAVIT_DEVICE unsigned __isConstant(const void *pointer) { return __nvvm_isspacep_const(pointer); }
DAVIT_DEVICE unsigned __isLocal(const void *pointer) { return __nvvm_isspacep_local(pointer); }

DAVIT_DEVICE void __threadfence_block() { __nvvm_membar_cta(); }
DAVIT_DEVICE void __threadfence() { __nvvm_membar_gl(); }
DAVIT_DEVICE void __threadfence_system() { __nvvm_membar_sys(); }
#define DAVIT_ATOMIC_ORDER __ATOMIC_RELAXED

DAVIT_DEVICE long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
DAVIT_DEVICE void __nanosleep(unsigned nanoseconds) { __nvvm_nanosleep(nanoseconds); }
[[noreturn]] DAVIT_DEVICE void __trap() { __builtin_trap(); }

extern "C" __device__ __attribute__((noreturn)) void
__assertfail(const char *text, const char *file, unsigned line, const char *function, size_t width);
[[noreturn]] DAVIT_DEVICE void __assert_fail(const char *text, const char *file, unsigned line,
                                             const char *function) {
  __assertfail(text, file, line, function, 1);
}
