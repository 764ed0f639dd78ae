// CUDA kernels on a device, beside the same work as OpenMP loops on the host. Each case checks that
// the two agree. Build it with -march=native, so that the loops get the instructions that kernels
// do.
//
//   kernels saxpy|stencil|series|product N   prints the nanoseconds for the loop and the kernel
//   kernels launch                           prints those for a launch, and one with a wait
#include <algorithm>
#include <omp.h>
#include <string>
#include <unistd.h>
#include <vector>

const int Tile = 16;

__host__ __device__ inline void saxpy(int i, int, const float *in, float *out) {
  out[i] = 3 * in[i] + out[i];
}

__host__ __device__ inline void stencil(int x, int y, int n, const float *in, float *out) {
  int i = y * n + x;
  out[i] = in[i - 1] + in[i + 1] + in[i - n] + in[i + n] - 4 * in[i];
}

__host__ __device__ inline void series(int i, int, const float *in, float *out) {
  float sum = 0;
#pragma unroll
  for (int k = 1; k <= 32; k++) sum = sum * (in[i] / 16) + 1.0f / k;
  out[i] = sum;
}

template <auto Work> __global__ void line_kernel(int n, const float *in, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) Work(i, n, in, out);
}

template <auto Work> void line_loop(int n, const float *in, float *out) {
#pragma omp parallel for
  for (int i = 0; i < n; i++) Work(i, n, in, out);
}

__global__ void stencil_kernel(int n, const float *in, float *out) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x > 0 && y > 0 && x < n - 1 && y < n - 1) stencil(x, y, n, in, out);
}

void stencil_loop(int n, const float *in, float *out) {
#pragma omp parallel for
  for (int y = 1; y < n - 1; y++)
    for (int x = 1; x < n - 1; x++) stencil(x, y, n, in, out);
}

__global__ void product_kernel(int n, const float *in, float *out) {
  __shared__ float left[Tile][Tile], right[Tile][Tile];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * Tile + y, col = blockIdx.x * Tile + x;
  float sum = 0;
  for (int at = 0; at < n; at += Tile) {
    left[y][x] = in[row * n + at + x], right[y][x] = in[(at + y) * n + col];
    __syncthreads();
    for (int k = 0; k < Tile; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  out[row * n + col] = sum;
}

void product_loop(int n, const float *in, float *out) {
#pragma omp parallel for
  for (int row = 0; row < n; row++)
    for (int col = 0; col < n; col++) {
      float sum = 0;
      for (int k = 0; k < n; k++) sum += in[row * n + k] * in[k * n + col];
      out[row * n + col] = sum;
    }
}

__global__ void empty() {}

void check(bool holds) {
  if (!holds || cudaDeviceSynchronize() || cudaGetLastError())
    fputs("wrong result\n", stderr), exit(1);
}

// The nanoseconds for one of `count` steps.
template <class Steps> double time_of(int count, Steps steps) {
  double start = omp_get_wtime();
  steps();
  return (omp_get_wtime() - start) * 1e9 / count;
}

double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void launches() {
  const int count = 2000;
  std::vector<double> alone, awaited;
  for (int round = 0; round < 21; round++) {
    alone.push_back(time_of(count, [] {
      for (int i = 0; i < count; i++) empty<<<1, 1>>>();
    }));
    check(true);
    awaited.push_back(time_of(count, [] {
      for (int i = 0; i < count; i++) empty<<<1, 1>>>(), cudaStreamSynchronize(0);
    }));
  }
  printf("%.1f %.1f\n", median(alone), median(awaited));
}

typedef void Step(int n, const float *in, float *out);

void compare(Step *loop, Step *kernel, dim3 grid, dim3 block, int n, size_t cells, int count) {
  float *in = new (std::align_val_t(256)) float[cells],
        *out = new (std::align_val_t(256)) float[cells]();
  float *d_in, *d_out;
  for (size_t i = 0; i < cells; i++) in[i] = i % 7;
  cudaMalloc(&d_in, 4 * cells), cudaMalloc(&d_out, 4 * cells);
  cudaMemcpy(d_in, in, 4 * cells, cudaMemcpyDefault), cudaMemset(d_out, 0, 4 * cells);
  std::vector<double> loops, kernels;
  // OpenMP's idle threads spin from one loop to the next, but not on into the kernels' turn.
  kmp_set_blocktime(2);
  for (int round = 0; round < 11; round++) {
    loops.push_back(time_of(count, [&] {
      for (int i = 0; i < count; i++) loop(n, in, out);
    }));
    usleep(10000);
    kernels.push_back(time_of(count, [&] {
      for (int i = 0; i < count; i++) kernel<<<grid, block>>>(n, d_in, d_out);
      check(true);
    }));
  }
  cudaMemcpy(in, d_out, 4 * cells, cudaMemcpyDefault);
  check(std::equal(in, in + cells, out,
                   [](float a, float b) { return fabs(a - b) <= 1e-5 * fabs(b); }));
  printf("%.1f %.1f\n", median(loops), median(kernels));
}

int main(int argc, char **argv) {
  std::string name = argc > 1 ? argv[1] : "";
  int n = argc > 2 ? atoi(argv[2]) : 0, blocks = (n + 255) / 256;
  auto repeats = [](size_t work) { return 1 + (1 << 27) / work; };
  size_t square = (size_t)n * n;
  if (name == "launch")
    launches();
  else if (n <= 0 || n % 32)
    return fputs("usage: kernels launch | kernels CASE N, with N a multiple of 32\n", stderr), 2;
  else if (name == "saxpy")
    compare(line_loop<saxpy>, line_kernel<saxpy>, blocks, 256, n, n, repeats(n));
  else if (name == "series")
    compare(line_loop<series>, line_kernel<series>, blocks, 256, n, n, repeats(4 * n));
  else if (name == "stencil")
    compare(stencil_loop, stencil_kernel, dim3(n / 32, n / 8), dim3(32, 8), n, square,
            repeats(square));
  else if (name == "product")
    compare(product_loop, product_kernel, dim3(n / Tile, n / Tile), dim3(Tile, Tile), n, square, 1);
  else
    return fprintf(stderr, "there is no case %s\n", argv[1]), 2;
}
