// Host code that is loaded while a target task is pending, and depends on it.
int read_after(int *result) {
#pragma omp taskwait depend(in : result[0])
  return *result;
}
