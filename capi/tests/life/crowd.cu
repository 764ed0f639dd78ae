// Many threads through all four interfaces at once, each checking its results.
//
//   crowd THREADS SECONDS    prints the resident KiB ten times, and then the rounds
#include "../check.h"
#include <atomic>
#include <davit.h>
#include <offload_descriptor.h>
#include <omp.h>
#include <thread>
#include <unistd.h>
#include <vector>

OFFLOAD_IMAGE(image, "crowd-device.so");

enum { N = 64 };
static std::atomic<bool> is_over;
static std::atomic<long> rounds[4];
static int table[N];

__global__ void add(double *values, double amount) { values[threadIdx.x] += amount; }

// Each adds `amount` to the values.
static void with_openmp(double *values, int amount, int device) {
  int on_host = 1;
#pragma omp target map(values[0 : N]) map(to : table) map(from : on_host) device(device)
  {
    on_host = omp_is_initial_device();
    for (int i = 0; i < N; i++) values[i] += amount + table[i] - i;
  }
  CHECK(!on_host);
}

static void with_cuda(double *values, int amount, int device) {
  double *there;
  cudaStream_t stream;
  CHECK(!cudaSetDevice(device) && !cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(!cudaMallocAsync(&there, N * sizeof *values, stream));
  CHECK(!cudaMemcpyAsync(there, values, N * sizeof *values, cudaMemcpyDefault, stream));
  add<<<1, N, 0, stream>>>(there, amount);
  CHECK(!cudaMemcpyAsync(values, there, N * sizeof *values, cudaMemcpyDefault, stream));
  CHECK(!cudaStreamSynchronize(stream) && !cudaFreeAsync(there, stream));
  CHECK(!cudaStreamDestroy(stream));
}

static void with_native(double *values, int amount, int device) {
  davit_queue queue;
  double sums[N];
  void *there;
  for (int i = 0; i < N; i++) sums[i] = values[i] + amount;
  CHECK(!davit_queue_create(device, &queue) && !davit_map(device, values, sizeof sums, 0, NULL));
  CHECK(!davit_translate(device, values, &there));
  CHECK(!davit_copy(device, there, DAVIT_HOST, sums, sizeof sums, queue));
  CHECK(!davit_unmap(device, values, sizeof sums, DAVIT_MAP_FROM, queue));
  CHECK(!davit_queue_synchronize(queue) && !davit_queue_destroy(queue));
}

static void with_intel(double *values, int amount, int device) {
  int count = N;
  double factor = -1, sum;
  for (int i = 0; i < N; i++) values[i] = -values[i] - amount;
  VarDesc vars[] = {OFFLOAD_SCALAR(OFFLOAD_IN, count), OFFLOAD_SCALAR(OFFLOAD_IN, factor),
                    OFFLOAD_POINTER(OFFLOAD_INOUT, values, count), OFFLOAD_SCALAR(OFFLOAD_OUT, sum)};
  OFFLOAD offload = __offload_target_acquire(TARGET_MIC, device, 0, NULL, __FILE__, __LINE__);
  CHECK(__offload_offload1(offload, "scale", 0, 4, vars, NULL, 0, NULL, NULL));
}

static void work(unsigned seed) {
  double values[N], total = 0;
  for (int i = 0; i < N; i++) values[i] = i;
  for (unsigned way = seed; !is_over; way++) {
    auto add = (decltype(&with_openmp)[]){with_openmp, with_cuda, with_native, with_intel}[way % 4];
    int amount = rand_r(&seed) % 100;
    add(values, amount, rand_r(&seed) % 2), total += amount, rounds[way % 4]++;
    for (int i = 0; i < N; i++) CHECK(values[i] == total + i);
  }
}

int main(int argc, char **argv) {
  std::vector<std::thread> threads;
  CHECK(argc == 3 && __offload_register_image(image));
  for (int i = 0; i < N; i++) table[i] = i;
  for (int i = 0; i < atoi(argv[1]); i++) threads.emplace_back(work, i);
  for (long tenth = 0, pages; tenth < 10; tenth++) {
    usleep(atoi(argv[2]) * 100000);
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(fscanf(sizes, "%*d %ld", &pages) == 1 && !fclose(sizes));
    printf("%ld ", 4 * pages);
  }
  while (!rounds[0] || !rounds[1] || !rounds[2] || !rounds[3]) usleep(1000);
  is_over = true;
  for (auto &thread : threads) thread.join();
  printf("%ld\n", rounds[0] + rounds[1] + rounds[2] + rounds[3]);
}
