// The examples' kernels. On a CPU device any exported function is one:
//   cc -shared -fPIC kernels.c -o kernels.so

void saxpy(long n, float a, const float *x, float *y) {
  for (long i = 0; i < n; i++) y[i] += a * x[i];
}

void square(long n, double *values) {
  for (long i = 0; i < n; i++) values[i] *= values[i];
}
