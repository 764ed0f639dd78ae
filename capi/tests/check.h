// What the C tests share.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition);                    \
      _Exit(99);                                                                                   \
    }                                                                                              \
  } while (0)

#define PRESENT(pointer) omp_target_is_present(pointer, omp_get_default_device())
