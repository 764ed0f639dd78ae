// Chains under spin locks, with nodes from the device's own heap.
#include <cuda_runtime.h>

#include "../common.h"

const int Buckets = 7;

struct Node {
  int key;
  Node *next;
};

__device__ int locks[Buckets];
__device__ Node *volatile heads[Buckets];

__global__ void insert() {
  int key = blockIdx.x * blockDim.x + threadIdx.x, bucket = key % Buckets;
  Node *node = new Node{key, nullptr};
  while (atomicCAS(&locks[bucket], 0, 1) != 0) {
  }
  __threadfence();
  node->next = heads[bucket];
  heads[bucket] = node;
  __threadfence();
  atomicExch(&locks[bucket], 0);
}

__global__ void drain(int *seen) {
  for (Node *node = heads[threadIdx.x], *next; node; node = next) {
    assert(node->key % Buckets == threadIdx.x);
    seen[node->key]++, next = node->next;
    delete node;
  }
}

int main() {
  OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
  int *seen = zeros<int>(8 * 64);
  insert<<<8, 64>>>();
  drain<<<1, Buckets>>>(seen);
  CHECK(to_host(seen, 8 * 64) == std::vector<int>(8 * 64, 1));
}
