// A strided update moves the elements that it names, and no others.
#include "check.h"
#include <omp.h>
#include <string.h>

int main(int argc, char **argv) {
  int a[12] = {0}, grid[4][6] = {0}, three = argc + 2;
  struct {
    long head;
    int v[12];
  } s = {0};
#pragma omp target data map(alloc : a, grid, s)
  {
#pragma omp target
    for (int i = 0; i < 24; i++) a[i / 2] = s.v[i / 2] = grid[i / 6][i % 6] = 1;

    memset(a, 0, sizeof a);
#pragma omp target update from(a[1 : 3 : 2])
    for (int i = 0; i < 12; i++) CHECK(a[i] == (i == 1 || i == 3 || i == 5));

    memset(a, 0, sizeof a);
#pragma omp target update from(a[2 : three : 4])
    for (int i = 0; i < 12; i++) CHECK(a[i] == (i % 4 == 2));

    memset(&s, 0, sizeof s);
#pragma omp target update from(s.v[1 : 2 : 5])
    for (int i = 0; i < 12; i++) CHECK(s.v[i] == (i == 1 || i == 6));

    memset(grid, 0, sizeof grid);
#pragma omp target update to(grid[1 : 2][1 : 2 : 3])
#pragma omp target update from(grid)
    for (int y = 0; y < 4; y++)
      for (int x = 0; x < 6; x++) CHECK(grid[y][x] == !((y == 1 || y == 2) && x % 3 == 1));
  }
}
