// Built with clang's -foffload-via-llvm, which has launches and nothing else of CUDA's.
#include "check.h"

extern "C" void *llvm_omp_target_alloc_shared(size_t size, int device);

__global__ void combine(char small, int *out, double real, short last) {
  *out = small + real + last;
}

int main() {
  int *out = (int *)llvm_omp_target_alloc_shared(sizeof *out, 0);
  combine<<<1, 1>>>(1, out, 20, 300);
  CHECK(*out == 321);
}
