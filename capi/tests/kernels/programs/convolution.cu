// A filter in constant memory, over a tile with a halo, and variables on the device.
#include <cuda_runtime.h>

#include "../common.h"

const int Radius = 3, Threads = 64;
__constant__ int weights[2 * Radius + 1];
__device__ int largest = -5;
static __device__ int bias = 7;

__global__ void convolve(const int *in, int *out, int n) {
  __shared__ int tile[Threads + 2 * Radius];
  int first = blockIdx.x * Threads, i = first + threadIdx.x;
  for (int at = threadIdx.x; at < Threads + 2 * Radius; at += Threads)
    tile[at] = in[min(max(first + at - Radius, 0), n - 1)];
  __syncthreads();
  if (i >= n) return;
  int sum = bias;
  for (int k = 0; k <= 2 * Radius; k++) sum += weights[k] * tile[threadIdx.x + k];
  out[i] = sum;
  atomicMax(&largest, sum);
}

int main() {
  const int n = 1000, two = 2;
  auto in = noise<int>(n, 100), filter = noise<int>(2 * Radius + 1, 10);
  int *d_out = zeros<int>(n), most, wanted_most = 0;
  OK(cudaMemcpyFromSymbol(&most, largest, sizeof most));
  CHECK(most == -5);
  OK(cudaMemcpyToSymbol(weights, filter.data(), sizeof weights));
  OK(cudaMemcpyToSymbolAsync(bias, &two, sizeof two));
  convolve<<<blocks_for(n, Threads), Threads>>>(to_device(in), d_out, n);
  auto out = to_host(d_out, n);
  for (int i = 0; i < n; i++) {
    int sum = two;
    for (int k = 0; k <= 2 * Radius; k++) sum += filter[k] * in[min(max(i + k - Radius, 0), n - 1)];
    CHECK(out[i] == sum);
    wanted_most = max(wanted_most, sum);
  }
  int *address;
  OK(cudaGetSymbolAddress((void **)&address, largest));
  CHECK(to_host(address, 1)[0] == wanted_most);
}
