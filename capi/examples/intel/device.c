// The device's half of host.c, which says how to build both.
#include <offload_descriptor.h>

void scale(OFFLOAD offload) {
  int count = 0;
  double factor = 0, *values = NULL, sum = 0;
  // Only the types and the addresses matter on this side.
  VarDesc vars[] = {OFFLOAD_SCALAR(OFFLOAD_IN, count), OFFLOAD_SCALAR(OFFLOAD_IN, factor),
                    OFFLOAD_POINTER(OFFLOAD_INOUT, values, 0), OFFLOAD_SCALAR(OFFLOAD_OUT, sum)};
  __offload_target_enter(offload, 4, vars, NULL);
  for (int i = 0; i < count; i++) sum += values[i] *= factor;
  __offload_target_leave(offload);
}
