// Linked into every OpenMP test: ends it unless its constructs go to Davit. The tests are also
// built without host versions of their regions, so a kernel that ran, ran on a device.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void insist_on_davit(void) {
  Dl_info entry, davit;
  void *library = dlopen("libdavit.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library || !dladdr(dlsym(library, "__tgt_target_kernel"), &davit) ||
      !dladdr(dlsym(RTLD_DEFAULT, "__tgt_target_kernel"), &entry) ||
      entry.dli_fbase != davit.dli_fbase) {
    fputs("this program is not running on Davit\n", stderr);
    _Exit(98);
  }
}
