// Preloaded, it refuses the thread or block of device memory whose number is in REFUSE, and says so.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static int is_refused(void) {
  static atomic_int requests;
  return ++requests == atoi(getenv("REFUSE")) && puts("refused");
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *data) {
  __typeof__(&pthread_create) next = dlsym(RTLD_NEXT, "pthread_create");
  return is_refused() ? EAGAIN : next(thread, attributes, body, data);
}

// Device memory is the only kind that is asked for in aligned blocks of this size.
int posix_memalign(void **block, size_t alignment, size_t size) {
  __typeof__(&posix_memalign) next = dlsym(RTLD_NEXT, "posix_memalign");
  return alignment >= 128 && alignment <= 4096 && size >= 8192 && is_refused() ? ENOMEM : next(block, alignment, size);
}
