// loader LIBRARY: a library with kernels starts afresh each time that it is loaded.
#include <dlfcn.h>

#include "check.h"

int main(int argc, char **argv) {
  for (int round = 0; round < 3; round++) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(library);
    int (*second)(void) = (int (*)(void))dlsym(library, "second");
    CHECK(second() == 110 && second() == 120);
    CHECK(!dlclose(library) && !dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD));
  }
}
