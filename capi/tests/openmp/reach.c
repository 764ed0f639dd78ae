// How far a rectangular copy may go, and who can use an allocation.
#include "check.h"
#include <omp.h>

void *llvm_omp_target_alloc_host(size_t, int);

int main(void) {
  int host = omp_get_initial_device(), grid[6][4], back[6][4] = {0};
  for (int i = 0; i < 24; i++) grid[i / 4][i % 4] = i;
  int *there = omp_target_alloc(sizeof grid, 0), *pinned = llvm_omp_target_alloc_host(64, 0);

  // Only the allocation bounds the outermost dimension.
  size_t volume[] = {4, 4}, at[] = {2, 0}, stated[] = {1, 4};
  CHECK(!omp_target_memcpy_rect(there, grid, sizeof(int), 2, volume, at, at, stated, stated, 0, host));
  CHECK(!omp_target_memcpy_rect(back, there, sizeof(int), 2, volume, at, at, stated, stated, host, 0));
  CHECK(back[1][3] == 0 && back[2][0] == 8 && back[5][3] == 23);
  // An offset may carry a row over into the next.
  size_t row[] = {1, 4}, late[] = {0, 3};
  CHECK(!omp_target_memcpy_rect(back, there, sizeof(int), 2, row, late, at, stated, stated, host, 0));
  CHECK(back[0][3] == 8 && back[1][2] == 11);

  CHECK(omp_target_is_accessible(there, sizeof grid, 0) && omp_target_is_accessible(there + 23, 4, 0));
  CHECK(omp_target_is_accessible(pinned, 64, 0) && omp_target_is_accessible(pinned, 64, host));
  CHECK(!omp_target_is_accessible(there, 1 << 30, 0) && !omp_target_is_accessible(NULL, 4, 0));
#pragma omp target enter data map(to : grid)
  CHECK(omp_target_is_accessible(omp_get_mapped_ptr(grid, 0), sizeof grid, 0));
#pragma omp target exit data map(release : grid)
}
