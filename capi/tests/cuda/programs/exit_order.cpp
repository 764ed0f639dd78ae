// A static object's destructor can still use the GPU, and copy its data back.
#include "check.h"

static int *values;

static struct Field {
  int *data = values = new int[100]();
  ~Field() {
    int *p = data;
#pragma omp target
    p[1] = 2;
#pragma omp target exit data map(from : p[0 : 100])
    CHECK(p[0] == 1 && p[1] == 2);
  }
} field;

int main() {
  int *p = values;
#pragma omp target enter data map(to : p[0 : 100])
#pragma omp target
  p[0] = 1;
  CHECK(p[0] == 0);
}
