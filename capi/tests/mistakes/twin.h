// Each program here has one mistake, unless it is given an argument: then it is its corrected twin.
// A comment gives part of the finding, and others mark the line that mapped and the line that trips.
#include "../check.h"

enum { N = 100 };

#define PROGRAM                                                                                    \
  static void program(int fixed);                                                                  \
  int main(int argc, char **argv) { return program(argc > 1), 0; }                                 \
  static void program(int fixed)

// 0, 1, 2 and so on.
static inline int *numbers(int count) {
  int *values = (int *)malloc(count * sizeof *values);
  for (int i = 0; i < count; i++) values[i] = i;
  return values;
}
