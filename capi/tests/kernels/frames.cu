// What a thread keeps across a barrier: arrays that it points into, more than a frame holds, and
// its place in a grid whose threads start to wait at different times.
#include <cuda_runtime.h>

#include "common.h"

__global__ void arrays(int *out, int n) {
  int first[100], second[100], *chosen = threadIdx.x % 2 ? first : second;
  for (int i = 0; i < n; i++) first[i] = i, second[i] = -i;
  __syncthreads();
  chosen[n / 2] = 1000;
  __syncthreads();
  out[threadIdx.x] = first[n / 2] + second[n / 2];
}

__global__ void some_wait(int *out) {
  int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  int count = block % 3 && t % 7 > 2 ? __syncthreads_count(1) : -1;
  out[block * 30 + threadIdx.x + 5 * threadIdx.y + 15 * threadIdx.z] += count + 100 * t;
}

// Some lanes read a cell, and then write it.
__global__ void reads_first(int *out, const int *in) {
  int own[6] = {}, old = 7;
  if (in[threadIdx.x % 5]) old = own[in[5]], own[threadIdx.x % 6] += 9;
  out[threadIdx.x] = old + own[in[6]] / 10;
}

// Its grid has more threads than 32 bits can count, so the index wraps, as on a GPU.
__global__ void wraps(unsigned *hits) {
  if (blockIdx.x * blockDim.x + threadIdx.x == 5) atomicAdd(hits, 1);
}

int main() {
  int *out = zeros<int>(64);
  arrays<<<1, 64>>>(out, 100);
  auto got = to_host(out, 64);
  for (int t = 0; t < 64; t++) CHECK(got[t] == (t % 2 ? 950 : 1050));

  out = zeros<int>(24 * 30);
  some_wait<<<dim3(4, 3, 2), dim3(5, 3, 2)>>>(out);
  got = to_host(out, 24 * 30);
  for (int i = 0; i < 24 * 30; i++)
    CHECK(got[i] == (i / 30 % 3 && i % 30 % 7 > 2 ? 16 : -1) + i % 30 * 100);

  reads_first<<<1, 32>>>(out, to_device<int>({0, 1, 0, 1, 0, 3, 3}));
  got = to_host(out, 32);
  for (int t = 0; t < 32; t++) CHECK(got[t] == (t % 5 % 2 ? 0 : 7));

  unsigned *hits = zeros<unsigned>(1);
  wraps<<<(1 << 22) + 1, 1024>>>(hits);
  CHECK(to_host(hits, 1)[0] == 2);
}
