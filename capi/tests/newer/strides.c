// Strided updates whose descriptions by clang 22 and 23 differ, and look alike.
#include "check.h"
#include <string.h>

// Fetches a section, and compares each element with what `wanted` says of its row and column.
#define FETCH(type, directive, wanted)                                                             \
  do {                                                                                             \
    type a[9][8];                                                                                  \
    memset(a, 1, sizeof a);                                                                        \
    _Pragma("omp target data map(to : a)") {                                                       \
      memset(a, 0, sizeof a);                                                                      \
      _Pragma(directive)                                                                           \
    }                                                                                              \
    for (int i = 0; i < 9; i++)                                                                    \
      for (int j = 0; j < 8; j++) CHECK(!!a[i][j] == (wanted));                                    \
  } while (0)

#define FETCH_ALL(type)                                                                            \
  FETCH(type, "omp target update from(a[1:2][2:2:2])", (i == 1 || i == 2) && (j == 2 || j == 4));  \
  FETCH(type, "omp target update from(a[8:1][1:two:3])", i == 8 && (j == 1 || j == 4));            \
  FETCH(type, "omp target update from(a[0:3:2][0:two])", i < 5 && i % 2 == 0 && j < 2);            \
  FETCH(type, "omp target update from(a[1:3][0:1:2])", i >= 1 && i <= 3 && j == 0)

int main(int argc, char **argv) {
  int two = argc + 1;
#pragma omp target
  {
  }
  FETCH_ALL(char);
  FETCH_ALL(double);
}
