// It needs relocatable device code, and helper.cu.
extern __device__ int total;
__device__ void add(int term);
int read_total();

__global__ void count() { add(threadIdx.x); }
__global__ void negate() { total = -total; }

int main() {
  count<<<1, 10>>>();
  negate<<<1, 1>>>();
  return read_total() != -145;
}
