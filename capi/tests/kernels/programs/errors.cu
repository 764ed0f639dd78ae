// Misuse of the API, and the number that each gets.
#include <cuda_runtime.h>

#include <cstring>

#include "../common.h"

__device__ int variable[4] = {1, 2, 3, 4};
__global__ void __launch_bounds__(128) bounded() {}
__global__ void roomy(int *out) {
  extern __shared__ int cells[];
  cells[15000] = 6, variable[0] = 9;
  __syncthreads();
  *out = cells[15000];
}

#define FAILS(wanted, call)                                                                        \
  do {                                                                                             \
    EXPECT(cudaError##wanted, call);                                                               \
    OK(cudaSetDevice(0));                                                                          \
    EXPECT(cudaError##wanted, cudaPeekAtLastError());                                              \
    EXPECT(cudaError##wanted, cudaGetLastError());                                                 \
    OK(cudaGetLastError());                                                                        \
  } while (0)
#define LAUNCH_FAILS(wanted, ...) FAILS(wanted, (__VA_ARGS__, cudaPeekAtLastError()))

void devices() {
  int count, value;
  cudaDeviceProp prop;
  OK(cudaGetDeviceCount(&count));
  FAILS(InvalidDevice, cudaSetDevice(count));
  FAILS(InvalidDevice, cudaSetDevice(-1));
  FAILS(InvalidDevice, cudaGetDeviceProperties(&prop, count));
  FAILS(InvalidValue, cudaGetDeviceProperties(nullptr, 0));
  FAILS(InvalidValue, cudaGetDevice(nullptr));
  OK(cudaGetDeviceProperties(&prop, count - 1));
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, count - 1));
  CHECK(*prop.name && prop.totalGlobalMem && prop.warpSize == 32 && prop.major >= 7);
  CHECK(value > 0 && prop.multiProcessorCount == value && prop.maxThreadsDim[2] == 64);
  size_t free_bytes, total;
  OK(cudaMemGetInfo(&free_bytes, &total));
  CHECK(free_bytes > 0 && free_bytes <= total);
  CHECK(!strcmp(cudaGetErrorName(cudaErrorInvalidDevice), "cudaErrorInvalidDevice"));
  CHECK(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
  CHECK(!strcmp(cudaGetErrorString((cudaError_t)998), "unrecognized error code"));
}

void memory() {
  static char host[8192];
  char *device = zeros<char>(100), *pinned, *none = host;
  OK(cudaMalloc(&none, 0));
  CHECK(!none && (uintptr_t)device % 256 == 0);
  OK(cudaMallocHost(&pinned, 100));
  FAILS(MemoryAllocation, cudaMalloc(&none, 1ull << 60));
  FAILS(InvalidValue, cudaMalloc((void **)nullptr, 1));
  FAILS(InvalidValue, cudaHostAlloc(&none, 1, 64));
  FAILS(InvalidValue, cudaMemcpy(device, host, 101, cudaMemcpyHostToDevice));
  FAILS(InvalidValue, cudaMemcpy(host, device + 50, 51, cudaMemcpyDefault));
  FAILS(InvalidValue, cudaMemcpy(host, device, 1, cudaMemcpyHostToDevice));
  FAILS(InvalidValue, cudaMemcpy(device, nullptr, 1, cudaMemcpyHostToDevice));
  FAILS(InvalidMemcpyDirection, cudaMemcpy(device, host, 1, (cudaMemcpyKind)7));
  FAILS(InvalidPitchValue, cudaMemcpy2D(device, 4, host, 8, 5, 2, cudaMemcpyDefault));
  FAILS(InvalidValue, cudaMemset(host, 0, 1));
  FAILS(InvalidValue, cudaMemset2D(device, 50, 0, 1, 3));
  OK(cudaMemset2D(device, 50, 3, 2, 2));
  OK(cudaMemcpy(pinned, device, 100, cudaMemcpyDefault));
  OK(cudaMemcpy(host, pinned, 100, cudaMemcpyHostToHost));
  CHECK(host[1] == 3 && host[2] == 0 && host[51] == 3 && host[52] == 0);
  for (char *wrong : {host, device + 1, pinned}) FAILS(InvalidValue, cudaFree(wrong));
  FAILS(InvalidValue, cudaFreeHost(device));
  OK(cudaFree(nullptr));
  OK(cudaFree(device));
  FAILS(InvalidValue, cudaFree(device));
  FAILS(InvalidValue, cudaMemcpy(host, device, 1, cudaMemcpyDeviceToHost));

  cudaPointerAttributes found;
  FAILS(HostMemoryNotRegistered, cudaHostUnregister(host));
  FAILS(InvalidValue, cudaHostGetDevicePointer(&none, host, 0));
  OK(cudaHostRegister(host, sizeof host, cudaHostRegisterMapped));
  FAILS(HostMemoryAlreadyRegistered, cudaHostRegister(host + 8, 8, 0));
  OK(cudaPointerGetAttributes(&found, host + 8));
  CHECK(found.type == cudaMemoryTypeHost && found.hostPointer == host + 8 && found.devicePointer);
  OK(cudaHostUnregister(host));
  OK(cudaPointerGetAttributes(&found, host));
  CHECK(found.type == cudaMemoryTypeUnregistered);

  FAILS(InvalidSymbol, cudaMemcpyToSymbol(host, pinned, 1));
  FAILS(InvalidValue, cudaMemcpyToSymbol(variable, host, 8, 12));
  FAILS(InvalidMemcpyDirection, cudaMemcpyToSymbol(variable, host, 4, 0, cudaMemcpyDeviceToHost));
}

void handles() {
  cudaStream_t stream = nullptr;
  cudaEvent_t timed, untimed;
  float ms;
  FAILS(InvalidValue, cudaStreamCreateWithFlags(&stream, 2));
  CHECK(!stream);
  OK(cudaStreamSynchronize(0));
  FAILS(InvalidResourceHandle, cudaStreamDestroy(0));
  OK(cudaStreamCreate(&stream));
  OK(cudaEventCreate(&timed));
  OK(cudaEventCreate(&untimed, cudaEventDisableTiming));
  FAILS(InvalidResourceHandle, cudaEventElapsedTime(&ms, timed, timed));
  for (auto event : {timed, untimed}) OK(cudaEventRecord(event, stream));
  static cudaError_t inside;
  auto wait = [](cudaStream_t, cudaError_t, void *) { inside = cudaDeviceSynchronize(); };
  OK(cudaStreamAddCallback(stream, wait, nullptr, 0));
  OK(cudaStreamSynchronize(stream));
  EXPECT(cudaErrorNotPermitted, inside);
  FAILS(InvalidResourceHandle, cudaEventElapsedTime(&ms, timed, untimed));
  OK(cudaStreamDestroy(stream));
  OK(cudaEventDestroy(timed));
  FAILS(InvalidResourceHandle, cudaStreamDestroy(stream));
  FAILS(InvalidResourceHandle, cudaStreamSynchronize(stream));
  // On a GPU, an address may be a library's stream.
  cudaDeviceProp prop;
  OK(cudaGetDeviceProperties(&prop, 0));
  auto made_up = strstr(prop.name, "sm_") ? (cudaStream_t)8 : (cudaStream_t)&ms;
  FAILS(InvalidResourceHandle, cudaStreamQuery(made_up));
  FAILS(InvalidResourceHandle, cudaEventRecord(timed));
  LAUNCH_FAILS(InvalidResourceHandle, bounded<<<1, 1, 0, stream>>>());
}

void launches() {
  int *out = zeros<int>(1), first;
  LAUNCH_FAILS(InvalidConfiguration, bounded<<<0, 1>>>());
  LAUNCH_FAILS(InvalidConfiguration, bounded<<<dim3(1, 65536), 1>>>());
  LAUNCH_FAILS(InvalidConfiguration, bounded<<<1, dim3(1, 1, 65)>>>());
  LAUNCH_FAILS(InvalidConfiguration, roomy<<<1, dim3(32, 33)>>>(out));
  LAUNCH_FAILS(LaunchOutOfResources, bounded<<<1, 129>>>());
  LAUNCH_FAILS(InvalidValue, roomy<<<1, 1, 64 << 10>>>(out));
  FAILS(InvalidDeviceFunction, cudaLaunchKernel(devices, 1, 1, nullptr));
  FAILS(InvalidValue, cudaLaunchKernel(roomy, 1, 1, nullptr));
  OK(cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  // A launch among another's arguments leaves that one its configuration.
  roomy<<<1, 256, 64 << 10>>>((bounded<<<1, 1>>>(), out));
  CHECK(to_host(out, 1)[0] == 6);

  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  OK(cudaDeviceReset());
  FAILS(InvalidValue, cudaFree(out));
  FAILS(InvalidResourceHandle, cudaStreamQuery(stream));
  OK(cudaMemcpyFromSymbol(&first, variable, sizeof first));
  CHECK(first == 1);
}

int main() {
  static_assert(cudaErrorInvalidDevice == 101 && cudaErrorInvalidResourceHandle == 400);
  devices();
  memory();
  handles();
  launches();
}
