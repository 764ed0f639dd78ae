// C++, and a shared object that is opened later and has variables of its own.
#include "check.h"
#include <dlfcn.h>
#include <string>
#include <vector>

#ifdef LIBRARY
#pragma omp declare target
static int total = 3;
#pragma omp end declare target

extern "C" int add(int amount) {
  total = 100;
#pragma omp target update from(total)
  int before = total;
#pragma omp target
  total += amount;
  return before;
}
#else
struct Field {
  std::vector<float> cells = std::vector<float>(100, 1);
  float *data = cells.data(), factor = 3;

  void scale(int &count) {
#pragma omp target teams distribute parallel for map(data[0 : 100]) reduction(+ : count)
    for (int i = 0; i < 100; i++) data[i] *= factor, count++;
  }
};

int main(int, char **argv) {
  Field field;
  int count = 0;
  field.scale(count);
  CHECK(count == 100 && field.cells[99] == 3 && field.data == field.cells.data());

  void *library = dlopen((std::string(argv[0]) + ".so").c_str(), RTLD_NOW);
  CHECK(library);
  auto add = reinterpret_cast<int (*)(int)>(dlsym(library, "add"));
  CHECK(add(4) == 3 && add(1) == 7 && !dlclose(library));
}
#endif
