// Heat flowing out of a square plate whose edges are held at zero. The grid stays on the
// device for the whole run, and the result is checked against the exact solution.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 256, CELLS = N * N, STEPS = 4000, REPORTS = 4 };
static const double RATE = 0.2; // diffusivity * dt / dx^2

static void step(const double *now, double *next) {
#pragma omp target teams distribute parallel for
  for (int y = 1; y < N - 1; y++)
    for (int i = y * N + 1; i < y * N + N - 1; i++)
      next[i] = now[i] + RATE * (now[i - 1] + now[i + 1] + now[i - N] + now[i + N] - 4 * now[i]);
}

// The library that this program's target constructs call.
static const char *offload_runtime(void) {
  Dl_info info;
  return dladdr(dlsym(RTLD_DEFAULT, "__tgt_target_kernel"), &info) ? info.dli_fname : "none";
}

int main(void) {
  double *a = calloc(CELLS, sizeof *a), *b = calloc(CELLS, sizeof *b);
  const double k = M_PI / (N - 1);
  for (int y = 1; y < N - 1; y++)
    for (int x = 1; x < N - 1; x++) a[y * N + x] = 100 * sin(k * x) * sin(k * y);
  const int centre = N / 2 * N + N / 2;
  const double start = a[centre], began = omp_get_wtime();

  int device = -1;
#pragma omp target data map(tofrom : a[0 : CELLS]) map(to : b[0 : CELLS])
  {
#pragma omp target map(from : device)
    device = omp_is_initial_device() ? -1 : omp_get_device_num();
    for (int done = 2; done <= STEPS; done += 2) {
      step(a, b);
      step(b, a);
      if (done % (STEPS / REPORTS) == 0) {
#pragma omp target update from(a[centre : 1])
        printf("step %4d: the centre is at %.4f degrees\n", done, a[centre]);
      }
    }
  }

  // This shape keeps its form, and shrinks by the same factor at every step.
  const double exact = start * pow(1 - 8 * RATE * pow(sin(k / 2), 2), STEPS);
  const char *runtime = offload_runtime();
  printf("exact answer: %.4f\n", exact);
  printf("%d kernels in %.2f s on device %d, through %s\n", STEPS, omp_get_wtime() - began, device,
         runtime);
  return fabs(a[centre] - exact) > 1e-6 || device < 0 || !strstr(runtime, "davit");
}
