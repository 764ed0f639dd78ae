// What Intel's compiler made of
//
//   #pragma offload target(mic) status(status) in(count, factor) inout(values : length(count))
//   out(sum)
//
// written by hand.
//
//   cc -shared -fPIC device.c -o device.so $(pkg-config --cflags --libs davit-intel)
//   cc host.c -o host $(pkg-config --cflags --libs davit-intel)
#include <offload_descriptor.h>
#include <stdio.h>

OFFLOAD_IMAGE(image, "device.so");

int main(void) {
  int count = 4;
  double factor = 10, storage[] = {1, 2, 3, 4}, *values = storage, sum = 0;
  _Offload_status status = OFFLOAD_STATUS_INITIALIZER;
  if (!__offload_register_image(image)) return 1;

  VarDesc vars[] = {OFFLOAD_SCALAR(OFFLOAD_IN, count), OFFLOAD_SCALAR(OFFLOAD_IN, factor),
                    OFFLOAD_POINTER(OFFLOAD_INOUT, values, count),
                    OFFLOAD_SCALAR(OFFLOAD_OUT, sum)};
  VarDesc2 names[] = {{"count", NULL}, {"factor", NULL}, {"values", NULL}, {"sum", NULL}};
  OFFLOAD offload = __offload_target_acquire(TARGET_MIC, 0, 0, &status, __FILE__, __LINE__);
  if (!offload || !__offload_offload1(offload, "scale", 0, 4, vars, names, 0, NULL, NULL)) return 1;

  printf("device %d took %zu bytes and gave %zu; the sum is %g\n", status.device_number,
         status.data_sent, status.data_received, sum);
  return values[3] != 40;
}
