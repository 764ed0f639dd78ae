// Shuffles, votes and barriers with votes, against their definitions.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void all_of_them(int *passed) {
  int t = threadIdx.x + blockDim.x * threadIdx.y, lane = t % 32, same;
  const unsigned all = 0xffffffff;
  assert(__shfl_sync(all, t, 35) == t - lane + 3);
  assert(__shfl_sync(all, t + 0.5, 1, 8) == (t & ~7) + 1.5);
  assert(__shfl_up_sync(all, t, 3, 16) == (lane % 16 < 3 ? t : t - 3));
  assert(__shfl_down_sync(all, t * 10000000000ll, 5, 8) ==
         (lane % 8 > 2 ? t : t + 5) * 10000000000ll);
  assert(__shfl_xor_sync(all, make_int3(0, 0, t), 1).z == (t ^ 1));
  assert(__shfl_xor_sync(all, t, 6) == (t ^ 6));
  assert(__shfl_xor_sync(all, t, 8, 8) == (lane & 8 ? t - 8 : t));
  assert(__ballot_sync(all, lane % 4 == 1) == 0x22222222);
  assert(__any_sync(all, lane == 31) && !__any_sync(all, 0));
  assert(__all_sync(all, 2) && !__all_sync(all, lane != 9));
  assert(__match_any_sync(all, lane / 8) == 0xffu << (lane & ~7));
  assert(__match_all_sync(all, t / 32, &same) == all && same);
  assert(__reduce_add_sync(all, lane) == 496 && __reduce_max_sync(all, -lane) == 0);
  if (lane % 2) {
    assert(__shfl_sync(0xaaaaaaaa, t, 7) == t - lane + 7);
    assert((__activemask() & 0x55555555) == 0);
  } else {
    __syncwarp(0x55555555);
    assert(__ballot_sync(0x55555555, lane < 8) == 0x55);
  }
  assert(__syncthreads_count(t % 3 == 0) == 32);
  assert(__syncthreads_and(t < 96) && !__syncthreads_and(t < 95));
  assert(__syncthreads_or(t == 95) && !__syncthreads_or(t == 96));
  atomicAdd(passed, 1);
}

// Each loop is one basic block, whose primitive takes the value that the last turn left.
__global__ void in_tight_loops(int *passed, int turns) {
  unsigned lane = threadIdx.x % 32, moved = lane, mask = 0xffffffff;
#pragma unroll 1
  for (int i = 0; i < turns; i++) moved = __shfl_sync(0xffffffff, moved, (lane + 1) % 32);
#pragma unroll 1
  for (int i = 0; i < turns; i++) mask = __ballot_sync(mask, i < turns + lane);
  assert(moved == (lane + turns) % 32 && mask == 0xffffffff);
  atomicAdd(passed, 1);
}

// The first warp produces and the others consume, each at barriers of their own.
__global__ void in_roles(int *passed, int turns) {
  __shared__ int slots[32];
  if (threadIdx.x < 32) {
    for (int i = 0; i < turns; i++) {
      slots[threadIdx.x] = i + threadIdx.x;
      __syncthreads();
      __syncthreads();
    }
    return;
  }
  for (int i = 0; i < turns; i++) {
    __syncthreads();
    atomicAdd(passed, slots[31 - threadIdx.x % 32] == i + 31 - threadIdx.x % 32);
    __syncthreads();
  }
}

int main() {
  int *passed = zeros<int>(1), *looped = zeros<int>(1), *consumed = zeros<int>(1);
  in_roles<<<2, 96>>>(consumed, 3);
  CHECK(to_host(consumed, 1)[0] == 2 * 64 * 3);
  in_tight_loops<<<2, 64>>>(looped, 5);
  CHECK(to_host(looped, 1)[0] == 2 * 64);
  all_of_them<<<3, dim3(12, 8)>>>(passed);
  CHECK(to_host(passed, 1)[0] == 3 * 96);
}
