// The loops that run a kernel's threads on a CPU. `davit cc` chooses one for each kernel, and the
// optimiser merges the two.
#pragma once

#define DAVIT_SWEEP(name)                                                                          \
  extern "C" __device__ __attribute__((used, always_inline)) void name(                            \
      const __davit_start *start, void (*kernel)(__davit_place *, const void *arguments),          \
      const void *arguments)

// Block after block. It stops after a thread that has asked for anything, since another fibre has
// gone on with the next.
DAVIT_SWEEP(__davit_sweep_blocks) {
  __davit_place here = *start;
  const uint3 size = here.block_size;
  __builtin_assume(size.x <= 1024);
  unsigned x = here.thread.x, y = here.thread.y, z = here.thread.z;
  for (unsigned block = here.block.x, end = here.end_x; block < end; block++, z = 0)
    for (; z < size.z; z++, y = 0)
      for (; y < size.y; y++, x = 0)
        for (; x < size.x; x++) {
          here.block.x = block, here.thread = {x, y, z};
          kernel(&here, arguments);
          if (here.has_asked) return;
        }
}

// Straight across the blocks, as the loop that the kernel stands for would go. It is for a kernel
// that never asks, and that knows its place along x only as blockIdx.x * blockDim.x + threadIdx.x.
DAVIT_SWEEP(__davit_sweep_rows) {
  __davit_place here = *start;
  const uint3 size = here.block_size;
  const uint64_t first = (uint64_t)here.block.x * size.x, end = (uint64_t)here.end_x * size.x;
  here.block.x = 0;
  for (unsigned z = 0; z < size.z; z++)
    for (unsigned y = 0; y < size.y; y++)
      for (uint64_t x = first; x < end; x++) {
        here.thread = {(unsigned)x, y, z};
        kernel(&here, arguments);
      }
}

// This one is never run. It proves that a kernel is of that kind, if the optimiser can do without
// the call below.
extern "C" __device__ __attribute__((const)) unsigned __davit_any_block();
DAVIT_SWEEP(__davit_sweep_probe) {
  __davit_place here = *start;
  here.block.x = __davit_any_block();
  here.thread.x -= here.block.x * here.block_size.x;
  kernel(&here, arguments);
}

extern "C" __device__ __attribute__((used)) void __cxa_pure_virtual() { __trap(); }
