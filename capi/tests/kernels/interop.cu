// OpenMP maps an array, and a kernel works on it in the stream of an interop object.
#include <cuda_runtime.h>
#include <omp.h>

#include "common.h"

__global__ void twice(int *values, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] *= 2;
}

int main() {
  const int n = 100000, device = omp_get_num_devices() - 1;
  std::vector<int> vector(n);
  std::iota(vector.begin(), vector.end(), 0);
  int *values = vector.data(), *host = values;
  OK(cudaSetDevice(device));
#pragma omp target data map(tofrom : values[0 : n]) device(device)
  {
    omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object) device(device)
    auto stream = (cudaStream_t)omp_get_interop_ptr(object, omp_ipr_targetsync, nullptr);
    CHECK(stream);
#pragma omp target data use_device_ptr(values) device(device)
    {
      CHECK(values != host);
      OK(cudaMemsetAsync(values + 1, 0, sizeof *values, stream));
      twice<<<blocks_for(n, 256), 256, 0, stream>>>(values, n);
      OK(cudaGetLastError());
    }
#pragma omp interop destroy(object)
    CHECK(host[n - 1] == n - 1);
#ifdef WITH_A_REGION
#pragma omp target teams distribute parallel for device(device)
    for (int i = 0; i < n; i++) values[i] += omp_is_initial_device() ? 9 : 1;
#endif
  }
#ifdef WITH_A_REGION
  for (int &value : vector) value--;
#endif
  for (int i = 0; i < n; i++) CHECK(host[i] == (i == 1 ? 0 : 2 * i));
}
