// DAVIT_ZERO_COPY maps data where it is, and still counts references.
#include "native.h"

int main(int argc, char **argv) {
  setenv("DAVIT_ZERO_COPY", " On ", 1);
  load_probes(argv);
  long value = 4, other = 0;
  void *address;
  bool answer;
  davit_statistics totals = {sizeof totals};
  davit_arg args[] = {davit_arg_mapped(&value), davit_arg_int(2)};
  OK(davit_device_is_zero_copy(0, &answer));
  OK(davit_map(0, &value, sizeof value, DAVIT_MAP_TO, NULL));
  OK(davit_translate(0, &value, &address));
  OK(davit_launch(probe(0, "append"), NULL, args, 2, NULL));
  CHECK(answer && address == &value && value == 42);
  OK(davit_unmap(0, &value, sizeof value, DAVIT_MAP_FROM, NULL));
  OK(davit_device_statistics(0, &totals));
  CHECK(!totals.mappings && !totals.bytes_in && !totals.bytes_out && !totals.reserved_bytes);
  OK(davit_map(0, &other, sizeof other, DAVIT_MAP_CLOSE, NULL));
  OK(davit_translate(0, &other, &address));
  CHECK(address != &other);
}
