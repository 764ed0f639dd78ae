// The driver, as a library beside Davit would call it.
#include "check.h"
#include <dlfcn.h>

static inline void *driver_call(const char *name) {
  void *call = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  CHECK(call);
  return call;
}

// Every argument is an integer or a pointer.
#define DRIVER(name, ...) CHECK(((int (*)(long, ...))driver_call(#name))((long)__VA_ARGS__) == 0)
