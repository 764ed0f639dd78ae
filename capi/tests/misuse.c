// One mistake for each argument. `messages.rs` says what Davit must answer.
#include "check.h"
#include <omp.h>
#include <stdint.h>
#include <string.h>

int __tgt_target_kernel(void *, int64_t, int, int, void *, void *);
void __tgt_register_lib(void *);

#define WHEN(name) if (!strcmp(argv[1], name))

int main(int argc, char **argv) {
  int table[100] = {0}, *p = table, where = -1;
  long huge = 1L << 44, negative = -argc;
  printf("started\n");
  WHEN("overlap") {
#pragma omp target enter data map(to : table[0 : 50]) device(1)
#pragma omp target map(table[40 : 20]) device(1)
    table[45] = 1;
  }
  WHEN("absent") {
#pragma omp target update to(present : table[2 : 3])
  }
  WHEN("device") {
#pragma omp target enter data map(to : table) device(9)
  }
  WHEN("exhausted") {
#pragma omp target enter data map(alloc : p[0 : huge])
  }
  WHEN("negative") {
#pragma omp target enter data map(alloc : p[0 : negative])
  }
  WHEN("version") {
    uint32_t args[26] = {77};
    __tgt_target_kernel(0, 0, 1, 1, main, args);
  }
  WHEN("entries") {
    static uint64_t entry[7] = {0, 9 | 1 << 16};
    static void *descriptor[] = {0, 0, entry, entry + 7};
    __tgt_register_lib(descriptor);
  }
  WHEN("architecture") {
    static unsigned char elf[64] = {0x7f, 'E', 'L', 'F', 2, 1, 1, [16] = 3, [18] = 190};
    static void *entry[7] = {0, (void *)(1 | 1 << 16), elf, "kernel"};
    static void *image[] = {elf, elf + 64, entry, entry + 7};
    static void *descriptor[] = {(void *)1, image, entry, entry + 7};
    uint32_t args[26] = {3};
    __tgt_register_lib(descriptor);
    __tgt_target_kernel(0, 0, 1, 1, elf, args);
  }
  WHEN("late") {
#pragma omp target update to(present : p[4 : 50000]) nowait
#pragma omp taskwait
  }
  WHEN("frees") {
    void *block = omp_target_alloc(64, 0);
    omp_target_free(block, 1);
    omp_target_free(block, 0);
    omp_target_free(block, 0);
    CHECK(omp_target_alloc(64, 0) != omp_target_alloc(64, 0));
  }
  WHEN("in place") {
#pragma omp target data map(to : table)
    CHECK(omp_get_mapped_ptr(table, 0) == table);
  }
  WHEN("invalid routine") omp_target_is_present(table, omp_invalid_device);
  WHEN("invalid construct") {
#pragma omp target update to(table) device(argc - 4)
  }
  WHEN("routines") {
    size_t volume[] = {1, 101}, offset[] = {0, 0}, size[] = {1, 100};
    CHECK(!omp_target_alloc(64, 17) && !omp_target_alloc(SIZE_MAX, 0));
    CHECK(omp_target_memcpy(0, table, 4, 0, 0, 0, -1) && omp_target_disassociate_ptr(table, 0));
    CHECK(omp_target_memcpy_rect(p, p, 4, 2, volume, offset, offset, size, size, -1, -1));
  }
#pragma omp target map(from : where)
  where = omp_is_initial_device() ? -1 : omp_get_device_num();
  printf("ran on %d of %d\n", where, omp_get_num_devices());
}
