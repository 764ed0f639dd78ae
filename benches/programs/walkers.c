// Variational Monte Carlo for bosons in a harmonic trap, in the pattern of quantum Monte Carlo
// codes: each host thread owns a walker whose tables stay on the device, and every proposed move
// is a few short kernels with a decision on the host between them.
//
//   walkers THREADS SWEEPS   prints the wall nanoseconds per move
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { PARTICLES = 32 };
static int sweeps;

typedef struct {
  unsigned short random[3];
  double mean_square, drift;
  int ran_on_host;
} Walker;

#pragma omp begin declare target
// A soft repulsion between two particles, as a term of -log(psi).
static double pair(const double *a, const double *b) {
  double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2];
  return 0.05 / (1 + x * x + y * y + z * z);
}
static double square(const double *a) { return a[0] * a[0] + a[1] * a[1] + a[2] * a[2]; }
#pragma omp end declare target

static void *walk(void *argument) {
  Walker *walker = argument;
  double *place = malloc(3 * PARTICLES * sizeof *place), *row = malloc(PARTICLES * sizeof *row);
  double *table = malloc(PARTICLES * PARTICLES * sizeof *table), drift = 0;
  int on_host = 1;
  for (int i = 0; i < 3 * PARTICLES; i++) place[i] = 2 * erand48(walker->random) - 1;
  for (int i = 0; i < PARTICLES * PARTICLES; i++)
    table[i] = pair(place + i / PARTICLES * 3, place + i % PARTICLES * 3);

#pragma omp target data map(to : place[0 : 3 * PARTICLES], table[0 : PARTICLES * PARTICLES])       \
    map(alloc : row[0 : PARTICLES])
  {
    for (int sweep = 0; sweep < sweeps; sweep++) {
      for (int p = 0; p < PARTICLES; p++) {
        double trial[3];
        for (int k = 0; k < 3; k++) trial[k] = place[3 * p + k] + 2 * erand48(walker->random) - 1;
        double change = (square(trial) - square(place + 3 * p)) / 2;
#pragma omp target teams distribute parallel for map(to : trial) reduction(+ : change)
        for (int q = 0; q < PARTICLES; q++) {
          row[q] = pair(trial, q == p ? trial : place + 3 * q);
          change += row[q] - table[p * PARTICLES + q];
        }
        if (erand48(walker->random) >= exp(-2 * change)) continue;
        for (int k = 0; k < 3; k++) place[3 * p + k] = trial[k];
#pragma omp target update to(place[3 * p : 3])
#pragma omp target teams distribute parallel for
        for (int q = 0; q < PARTICLES; q++)
          table[p * PARTICLES + q] = table[q * PARTICLES + p] = row[q];
      }
      double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
      for (int p = 0; p < PARTICLES; p++) sum += square(place + 3 * p);
      walker->mean_square += sum / PARTICLES / sweeps;
    }
    // The table was kept up move by move, and has to agree with the final positions.
#pragma omp target map(drift) map(from : on_host)
    {
      on_host = omp_is_initial_device();
      for (int i = 0; i < PARTICLES * PARTICLES; i++)
        drift += fabs(table[i] - pair(place + i / PARTICLES * 3, place + i % PARTICLES * 3));
    }
  }
  walker->drift = drift, walker->ran_on_host = on_host;
  return NULL;
}

int main(int argc, char **argv) {
  int threads = argc == 3 ? atoi(argv[1]) : 0;
  if (threads < 1 || (sweeps = atoi(argv[2])) < 1)
    return fputs("usage: walkers THREADS SWEEPS\n", stderr), 2;
  Walker *walkers = calloc(threads, sizeof *walkers);
  pthread_t *ids = calloc(threads, sizeof *ids);
  double start = omp_get_wtime(), mean_square = 0;
  for (int t = 0; t < threads; t++) {
    walkers[t].random[1] = t + 1;
    if (pthread_create(&ids[t], NULL, walk, &walkers[t])) return 1;
  }
  for (int t = 0; t < threads; t++) {
    pthread_join(ids[t], NULL);
    if (walkers[t].drift > 1e-9 || walkers[t].ran_on_host)
      return fputs("wrong result\n", stderr), 1;
    mean_square += walkers[t].mean_square / threads;
  }
  // Without the repulsion it would be exactly 3/2.
  if (mean_square < 1.5 || mean_square > 2)
    return fprintf(stderr, "wrong result: %f\n", mean_square), 1;
  printf("%.1f\n", (omp_get_wtime() - start) * 1e9 / threads / sweeps / PARTICLES);
}
