// Heat on a plate that MPI ranks share by rows. Each rank keeps its rows on its device, and moves
// only their edges. The result is the same, to the bit, on any number of ranks.
#include <mpi.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 96, STEPS = 60 };

// Rows 0 and `rows + 1` are the neighbours' edges.
static void exchange(double *u, int rows, int above, int below) {
#pragma omp target update from(u[N : N])
#pragma omp target update from(u[rows * N : N])
  MPI_Sendrecv(u + N, N, MPI_DOUBLE, above, 0, u + (rows + 1) * N, N, MPI_DOUBLE, below, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(u + rows * N, N, MPI_DOUBLE, below, 1, u, N, MPI_DOUBLE, above, 1, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
#pragma omp target update to(u[0 : N])
#pragma omp target update to(u[(rows + 1) * N : N])
}

static void step(const double *now, double *next, int rows) {
#pragma omp target teams distribute parallel for
  for (int y = 1; y <= rows; y++)
    for (int i = y * N + 1; i < y * N + N - 1; i++)
      next[i] = 0.2 * (now[i] + now[i - 1] + now[i + 1] + now[i - N] + now[i + N]);
}

int main(int argc, char **argv) {
  int rank, ranks, on_device = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
  const int below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
  const int first = N * rank / ranks, rows = N * (rank + 1) / ranks - first, cells = (rows + 2) * N;
  double *a = calloc(cells, sizeof *a), *b = calloc(cells, sizeof *b);
  for (int y = 0; y < rows; y++)
    for (int x = 1; x < N - 1; x++) a[(y + 1) * N + x] = (first + y) * x % 17;

#pragma omp target data map(a[0 : cells]) map(to : b[0 : cells])
  {
#pragma omp target map(from : on_device)
    on_device = !omp_is_initial_device();
    for (int done = 0; done < STEPS; done += 2) {
      exchange(a, rows, above, below);
      step(a, b, rows);
      exchange(b, rows, above, below);
      step(b, a, rows);
    }
  }

  // Integers add up alike in any order.
  uint64_t own = 0, all = 0, bits;
  for (int i = 0; i < rows * N; i++) {
    memcpy(&bits, &a[N + i], sizeof bits);
    own += bits * (2 * (first * N + i) + 1);
  }
  MPI_Reduce(&own, &all, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("checksum after %d steps: %016llx\n", STEPS, (unsigned long long)all);
  MPI_Finalize();
  return !on_device;
}
