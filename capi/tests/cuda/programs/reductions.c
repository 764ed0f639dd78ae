// Reductions across teams, from several threads at once and in `nowait` regions.
#include "check.h"

enum { N = 100000, TASKS = 6 };

int main(void) {
  static long values[N];
  for (int i = 0; i < N; i++) values[i] = i;
#pragma omp parallel for num_threads(4)
  for (int round = 0; round < 12; round++) {
    long sum = round, most = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) reduction(max : most)          \
    map(to : values)
    for (int i = 0; i < N; i++) sum += values[i], most = values[i] > most ? values[i] : most;
    CHECK(sum == round + (long)N * (N - 1) / 2 && most == N - 1);
  }
  double sums[TASKS] = {0};
  for (int task = 0; task < TASKS; task++) {
    double *sum = &sums[task];
#pragma omp target teams distribute parallel for reduction(+ : sum[0 : 1]) map(sum[0 : 1]) nowait
    for (int i = 0; i < N; i++) sum[0] += task;
  }
#pragma omp taskwait
  for (int task = 0; task < TASKS; task++) CHECK(sums[task] == (double)task * N);
}
