// A library works on mapped data, in the context and the stream that interop hands out.
#include "../driver.h"
#include <omp.h>
#include <string.h>

enum { N = 1 << 20 };

int main(void) {
  omp_interop_t object = omp_interop_none;
  void *primary;
  int code;
#pragma omp interop init(targetsync : object)
  void *context = omp_get_interop_ptr(object, omp_ipr_device_context, NULL);
  void *stream = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
  long device = omp_get_interop_int(object, omp_ipr_device, &code);
  CHECK(code == omp_irc_success &&
        omp_get_interop_int(object, omp_ipr_fr_id, NULL) == omp_ifr_cuda);
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_vendor_name, NULL), "nvidia"));
  DRIVER(cuDevicePrimaryCtxRetain, &primary, device);
  CHECK(stream && context == primary);
  DRIVER(cuCtxSetCurrent, context);

  char *bytes = calloc(N, 1);
#pragma omp target data map(bytes[0 : N]) use_device_ptr(bytes)
  {
    for (int value = 1; value <= 50; value++)
      DRIVER(cuMemsetD8Async, bytes, value, (size_t)N, stream);
#pragma omp interop use(object)
#pragma omp target is_device_ptr(bytes)
    bytes[1] += bytes[0];
  }
  CHECK(bytes[0] == 50 && bytes[1] == 100 && bytes[N - 1] == 50);
#pragma omp interop destroy(object)
}
