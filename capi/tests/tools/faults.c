// Each argument names a fault. The test has the numbers of these lines.
#include <string.h>
#include <sys/mman.h>

static int descend(volatile int *above) {
  volatile int frame[256] = {*above + 1};
  return frame[0] > 0 ? descend(frame) + frame[1] : 0;
}

int main(int argc, char **argv) {
  const char *fault = argv[1];
  int a[4] = {}, zero = argc - 2;
  long address = strcmp(fault, "far") ? zero : 1L << 45;
  size_t size = strcmp(fault, "long") ? 1 << 16 : 1 << 26;
  if (!strcmp(fault, "far") || !strcmp(fault, "null")) {
#pragma omp target map(a)
    a[0] = *(volatile int *)address;
  } else if (!strcmp(fault, "zero")) {
#pragma omp target map(a)
    a[0] = argc / zero;
  } else if (!strcmp(fault, "deep")) {
#pragma omp target map(a)
    a[0] = descend(a);
  } else if (strcmp(fault, "own")) {
    char *p = mmap(0, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#pragma omp target enter data map(to : p[0 : size]) if (!mprotect(p + size - 4096, 1, PROT_NONE))
  }
#pragma omp target map(a)
  a[0] = 1;
  return *(volatile int *)address;
}
