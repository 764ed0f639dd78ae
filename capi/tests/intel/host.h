// What the hosts of device.c share. Their first argument is the path of its image.
#define _GNU_SOURCE
#include <davit.h>
#include <offload_descriptor.h>
#include <unistd.h>

#include "check.h"
#include "shared.h"

enum { NOCOPY, IN, OUT, INOUT };
#define S OFFLOAD_SCALAR
#define P OFFLOAD_POINTER
#define VARS(...)                                                                                  \
  sizeof((VarDesc[]){__VA_ARGS__}) / sizeof(VarDesc), (VarDesc[]) { __VA_ARGS__ }
#define ACQUIRE(device) __offload_target_acquire(TARGET_MIC, device, 0, &status, "a.c", 12)
// A null name makes it a transfer.
#define RUN_ON(device, name, ...)                                                                  \
  __offload_offload1(ACQUIRE(device), name, !name, VARS(__VA_ARGS__), NULL, 0, NULL, NULL)
#define RUN(...) CHECK(RUN_ON(0, __VA_ARGS__) && status.result == OFFLOAD_SUCCESS)
#define REFUSED(text, ...)                                                                         \
  CHECK(!RUN_ON(0, __VA_ARGS__) && status.result == OFFLOAD_ERROR &&                               \
        strstr(davit_last_error(), text))

static __thread _Offload_status status;

static inline char *image_of(const char *path) {
  char *image = malloc(1 << 20);
  FILE *file = fopen(path, "r");
  strcpy(image + 8, "tests?origin");
  *(int64_t *)image = fread(image + 8 + sizeof "tests?origin", 1, 1 << 19, file);
  fclose(file);
  return image;
}

static inline VarDesc with(VarDesc it, int alloc_if, int free_if) {
  return it.alloc_if = alloc_if, it.free_if = free_if, it;
}

static inline VarDesc flagged(VarDesc it, uint32_t flags) { return it.flags.bits = flags, it; }

static inline struct facts look(int device) {
  struct facts it;
  CHECK(RUN_ON(device, "look", S(OUT, it)));
  return it;
}
