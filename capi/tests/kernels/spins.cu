// Threads that wait for each other without a barrier: in a warp, in a block and in a grid.
#include <cuda_runtime.h>

#include "common.h"

// What the threads had before the spin, and do after it, has to survive leaving vector code.
__global__ void lock(int *mutex, int *count, int *out, int turns) {
  __shared__ int seen[96];
  int own[4] = {}, sum = threadIdx.x * 3;
  for (int turn = 0; turn < turns; turn++) {
    own[(threadIdx.x + turn) % 4] += turn;
    seen[threadIdx.x] = turn;
    __syncthreads();
    if (threadIdx.x < 40 && turn == 2) {
      while (atomicCAS(mutex, 0, 1)) continue;
      ++*(volatile int *)count;
      atomicExch(mutex, 0);
    }
    sum += seen[95 - threadIdx.x];
    __syncthreads();
  }
  out[blockIdx.x * 96 + threadIdx.x] = sum + own[(threadIdx.x + 3) % 4];
}

// Each thread waits for the next.
__global__ void chain(int *out) {
  __shared__ volatile int turn;
  turn = blockDim.x - 1;
  __syncthreads();
  while (turn != threadIdx.x) continue;
  out[threadIdx.x] = out[threadIdx.x + 1] + 1;
  __threadfence_block();
  turn = threadIdx.x - 1;
}

__global__ void meet(unsigned *arrived, int *out) {
  __shared__ int own;
  own = blockIdx.x;
  for (unsigned round = 1; round <= 3; round++) {
    if (threadIdx.x == 0) {
      atomicAdd(arrived, 1);
      while (atomicAdd(arrived, 0) < round * gridDim.x) continue;
    }
    __syncthreads();
  }
  out[blockIdx.x] = own;
}

// One block publishes pairs of equal words, which the other must never see torn.
__global__ void pairs(ulonglong2 *cell, int *torn) {
  for (unsigned long long turn = 1, x, y; turn < 300000; turn++)
    if (blockIdx.x) {
      asm volatile("st.volatile.v2.u64 [%0], {%1, %1};" ::"l"(cell), "l"(turn));
    } else {
      asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];" : "=l"(x), "=l"(y) : "l"(cell));
      *torn += x != y;
    }
}

int main() {
  int *words = zeros<int>(2), *out = zeros<int>(1 << 14);
  lock<<<3, 96>>>(words, words + 1, out, 5);
  CHECK(to_host(words, 2)[1] == 3 * 40);
  auto got = to_host(out, 3 * 96);
  for (int i = 0; i < 3 * 96; i++) CHECK(got[i] == i % 96 * 3 + 10 + 3);

  out = zeros<int>(1 << 14);
  chain<<<1, 70>>>(out);
  CHECK(to_host(out, 1)[0] == 70);

  int *torn = zeros<int>(1);
  for (int run = 0; run < 2; run++) pairs<<<2, 1>>>(zeros<ulonglong2>(1), torn);
  CHECK(to_host(torn, 1)[0] == 0);

  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  for (int threads : {32, 256}) {
    int each;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet, threads, 0));
    CHECK(each == device.maxThreadsPerMultiProcessor / threads);
    int blocks = each * device.multiProcessorCount;
    meet<<<blocks, threads>>>(zeros<unsigned>(1), out);
    got = to_host(out, blocks);
    for (int block = 0; block < blocks; block++) CHECK(got[block] == block);
  }
}
