// Linked with NVIDIA's runtime, beside a file that is built for Davit. NVIDIA's runtime
// must be the one that answers here.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "check.h"

int first(void), cudaRuntimeGetVersion(int *), cudaSetDevice(int);

int main(void) {
  CHECK(first() == 101);
  int version = 0;
  CHECK(cudaRuntimeGetVersion(&version) == 0 && version == 13000);
  const char *names[] = {"cudaMalloc", "cudaLaunchKernel", "__cudaRegisterFatBinary"};
  for (int i = 0; i < 3; i++) {
    Dl_info found;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, names[i]), &found) && strstr(found.dli_fname, "libcudart"));
  }
  CHECK(cudaSetDevice(99) != 0 && first() == 102);
}
