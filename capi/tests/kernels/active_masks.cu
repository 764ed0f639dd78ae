// The active mask follows the flow of control, wherever a function's source is.
#include <cuda_runtime.h>

#include "common.h"

__device__ unsigned here() { return __activemask(); }

__global__ void masks(unsigned *all) {
  unsigned lane = threadIdx.x, *out = all + 8 * lane;
  if (lane < 8)
    out[0] = here(), out[7] = 1;
  else
    out[0] = here();
  out[1] = here();
  for (unsigned turn = 0; turn <= lane % 3; turn++) {
    if (turn == 1) out[2] = here();
    if (lane % 2 && turn == 0) out[3] = here();
  }
  out[4] = here();
  if (lane >= 20) return;
  out[5] = __shfl_xor(lane, 1) + __ballot(1);
}

int main() {
  unsigned *out = zeros<unsigned>(8 * 32);
  masks<<<1, 32>>>(out);
  auto got = to_host(out, 8 * 32);
  for (unsigned lane = 0; lane < 32; lane++) {
    const unsigned *own = &got[8 * lane];
    CHECK(own[0] == (lane < 8 ? 0xffu : ~0xffu) && own[1] == ~0u && own[4] == ~0u);
    CHECK(own[2] == (lane % 3 ? ~0x49249249u : 0) && own[3] == (lane % 2 ? 0xaaaaaaaa : 0));
    CHECK(own[5] == (lane < 20 ? (lane ^ 1) + 0xfffff : 0));
  }
}
