// A library that uses the host's OpenMP runtime. Its loop would be shared with a team that called it.
int library_threads(int *trips) {
  int threads = 0;
#pragma omp for nowait
  for (int i = 0; i < 100; i++) ++*trips;
#pragma omp parallel num_threads(3) reduction(+ : threads)
  threads++;
  return threads;
}
