// One mistake for each argument. The test has the numbers of these lines.
#include <openacc.h>
#include <string.h>

static int field[1024];

int main(int argc, char **argv) {
  int first = 0;
  if (!strcmp(argv[1], "stale")) {
#pragma acc data copyin(field)
    {
      field[0] = 1;
#pragma acc parallel copyout(first)
      first = field[0];
    }
  }
  if (!strcmp(argv[1], "absent")) {
#pragma acc update self(field)
  }
  if (!strcmp(argv[1], "longer")) acc_copyin(field, 8), acc_copyout(field, 16);
  if (!strcmp(argv[1], "freed")) {
    void *block = acc_malloc(64);
    acc_map_data(field, block, 64), acc_free(block);
  }
  return first;
}
