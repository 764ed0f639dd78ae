// OpenMP and the native API on the same data: a pragma maps it, and both launch kernels on it.
//   davit cc mixed.c && ./a.out ./kernels.so
#include "example.h"
#include <omp.h>

int main(int argc, char **argv) {
  double values[3] = {1, 2, 3};
  int device = omp_get_default_device();
  davit_kernel square = load_kernel(device, argc > 1 ? argv[1] : "kernels.so", "square");
  davit_arg args[] = {davit_arg_int(3), davit_arg_mapped(values)};
  omp_interop_t interop = omp_interop_none;

#pragma omp target data map(tofrom : values)
  {
#pragma omp target nowait depend(out : values)
    values[2] += 1;

    // The object's queue waits for that kernel, and `destroy` waits for the queue.
#pragma omp interop init(targetsync : interop) nowait depend(in : values)
    davit_queue queue = omp_get_interop_ptr(interop, omp_ipr_targetsync, NULL);
    TRY(davit_launch(square, NULL, args, 2, queue));
#pragma omp interop destroy(interop)
  }
  printf("values = %g %g %g\n", values[0], values[1], values[2]);
  return values[1] != 4 || values[2] != 16;
}
