// Ends an example at its first failed call.
#include <davit.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(call)                                                                                  \
  ((call) ? fprintf(stderr, "%s: %s\n", #call, davit_last_error()), exit(1) : (void)0)

static inline davit_kernel load_kernel(int device, const char *path, const char *name) {
  davit_image image;
  davit_kernel kernel;
  TRY(davit_image_load_file(device, path, &image));
  TRY(davit_image_kernel(image, name, &kernel));
  return kernel;
}
