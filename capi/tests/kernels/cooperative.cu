// A grid's barrier, with as many blocks as fit.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include "common.h"

__global__ void rotate(int *cells, int turns) {
  auto grid = cooperative_groups::this_grid();
  for (int turn = 0; turn < turns; turn++) {
    int next = cells[(grid.thread_rank() + 100) % grid.size()];
    grid.sync();
    cells[grid.thread_rank()] = next;
    grid.sync();
  }
}

int main() {
  int blocks, threads, turns = 5;
  OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, rotate, 0, 64));
  std::vector<int> numbers(blocks * threads);
  std::iota(numbers.begin(), numbers.end(), 0);
  int *cells = to_device(numbers);
  void *args[] = {&cells, &turns};
  OK(cudaLaunchCooperativeKernel(rotate, blocks, threads, args));
  auto got = to_host(cells, numbers.size());
  for (int i : numbers) CHECK(got[i] == (i + 500) % (blocks * threads));
  EXPECT(cudaErrorCooperativeLaunchTooLarge,
         cudaLaunchCooperativeKernel(rotate, blocks + 1, threads, args));
}
