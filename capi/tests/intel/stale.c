// The host changes what it has left on the device, and does not send it again unless it has an argument.
#include <offload_descriptor.h>

OFFLOAD_IMAGE(image, "stale-device.so");

int main(int argc, char **argv) {
  int count = 4;
  double factor = 1, storage[] = {1, 2, 3, 4}, *values = storage, sum = 0;
  VarDesc2 names[] = {{"count", NULL}, {"factor", NULL}, {"values", NULL}, {"sum", NULL}};
  if (!__offload_register_image(image)) return 2;
  for (int round = 0; round < 2; round++) {
    int sends = round == 0 || argc > 1;
    VarDesc vars[] = {OFFLOAD_SCALAR(OFFLOAD_IN, count), OFFLOAD_SCALAR(OFFLOAD_IN, factor),
                      OFFLOAD_POINTER(sends ? OFFLOAD_IN : OFFLOAD_NOCOPY, values, count),
                      OFFLOAD_SCALAR(OFFLOAD_OUT, sum)};
    vars[2].alloc_if = round == 0, vars[2].free_if = round == 1;
    storage[1] += round;
    OFFLOAD offload = __offload_target_acquire(TARGET_MIC, 0, 0, NULL, "a.c", 10 + round);
    __offload_offload1(offload, "scale", 0, 4, vars, names, 0, NULL, NULL);
  }
  return argc > 1 && sum != 11;
}
