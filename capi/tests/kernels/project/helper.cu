// A function and a variable that kernel.cu uses.
__device__ int total = 100;
__device__ void add(int term) { atomicAdd(&total, term); }

int read_total() {
  int value = 0;
  cudaMemcpyFromSymbol(&value, total, sizeof value);
  return value;
}
