// What a device's pointer holds when its pointee is null, is not mapped, or was mapped before.
//
//   pointees [always]   with the argument, pointers are attached as if every map said `always`
#include "check.h"
#include <omp.h>
#include <stdint.h>

struct list {
  int *cells, n;
};
#pragma omp declare mapper(whole : struct list it) map(it, it.cells[0 : it.n])

static uintptr_t on_device(struct list *list) {
  struct list copy;
  void *there = omp_get_mapped_ptr(list, omp_get_default_device());
  CHECK(!omp_target_memcpy(&copy, there, sizeof copy, 0, 0, omp_get_initial_device(), 0));
  return (uintptr_t)copy.cells;
}

// The next small mapping gets this memory.
static void dirty_the_pool(void) {
  long junk[2];
#pragma omp target map(alloc : junk)
  junk[0] = junk[1] = -1;
}

static void null_replaces_an_attachment(void) {
  int cells[4] = {0};
  struct list list = {cells, 4};
#pragma omp target enter data map(to : list, list.cells[0 : 4])
  CHECK(on_device(&list) && on_device(&list) != (uintptr_t)cells);
#pragma omp target exit data map(release : cells)
  list = (struct list){NULL, 0};
#pragma omp target enter data map(always, mapper(whole), to : list)
  CHECK(!on_device(&list));
#pragma omp target exit data map(delete : list)
}

static void nothing_unfilled_comes_back(int *cells) {
  struct list list = {cells, 0};
  uintptr_t seen = 1;
  dirty_the_pool();
#pragma omp target map(mapper(whole), from : list) map(from : seen)
  seen = (uintptr_t)list.cells, list.n = 0;
  CHECK(seen == (uintptr_t)cells && list.cells == cells);
  dirty_the_pool();
#pragma omp target map(from : list, list.cells[0 : 0], seen)
  seen = (uintptr_t)list.cells, list.n = 0;
  CHECK(seen == (uintptr_t)cells && list.cells == cells);
}

static void between_old_mappings(int is_always) {
  int cells[4] = {0};
  struct list list = {cells, 4};
#pragma omp target enter data map(to : list, cells)
#pragma omp target enter data map(alloc : list.cells[0 : 4])
  // Before 22, clang asks for any pointer that has changed to be attached.
  void *expected = is_always || __clang_major__ < 22 ? omp_get_mapped_ptr(cells, 0) : cells;
  CHECK(on_device(&list) == (uintptr_t)expected);
#pragma omp target exit data map(delete : list, cells)
}

int main(int argc, char **argv) {
  static int unmapped[4];
  null_replaces_an_attachment();
  nothing_unfilled_comes_back(NULL);
  nothing_unfilled_comes_back(unmapped);
  between_old_mappings(argc > 1);
}
