// A first program: map two arrays, run a kernel over them, and get the result back.
//   cc first.c $(pkg-config --cflags --libs davit) && ./a.out ./kernels.so
#include <davit.h>
#include <stdio.h>

int main(int argc, char **argv) {
  float x[4] = {1, 2, 3, 4}, y[4] = {10, 20, 30, 40};
  davit_arg args[] = {davit_arg_int(4), davit_arg_float(2), davit_arg_mapped(x),
                      davit_arg_mapped(y)};
  davit_image image;
  davit_kernel saxpy;
  if (davit_image_load_file(0, argc > 1 ? argv[1] : "kernels.so", &image) ||
      davit_image_kernel(image, "saxpy", &saxpy) || davit_map(0, x, sizeof x, DAVIT_MAP_TO, NULL) ||
      davit_map(0, y, sizeof y, DAVIT_MAP_TO, NULL) || davit_launch(saxpy, NULL, args, 4, NULL) ||
      davit_unmap(0, y, sizeof y, DAVIT_MAP_FROM, NULL) || davit_unmap(0, x, sizeof x, 0, NULL) ||
      davit_image_unload(image)) {
    fprintf(stderr, "%s\n", davit_last_error());
    return 1;
  }
  printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
  return y[0] != 12 || y[3] != 48;
}
