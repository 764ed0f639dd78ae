// A struct is mapped without the array that its member points to.
#include <stdlib.h>

struct vector {
  int count;
  double *values;
};

int main(void) {
  struct vector v = {1000, calloc(1000, sizeof(double))};
#pragma omp target teams distribute parallel for map(tofrom : v)
  for (int i = 0; i < v.count; i++) {
    v.values[i] = i;
  }
  return v.values[7] != 7;
}
