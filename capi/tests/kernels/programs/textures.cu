// Textures over arrays and linear memory, and copies in three dimensions.
#include <cuda_runtime.h>

#include "../common.h"

__global__ void sample(float *out, cudaTextureObject_t volume, cudaTextureObject_t wrapped,
                       cudaTextureObject_t bytes) {
  float all[] = {tex3D<float>(volume, 1.5f, 2.5f, 1.5f), tex3D<float>(volume, 1.75f, 1, 1),
                 tex3D<float>(volume, -3, 9, 0.5f),      tex2D<float>(wrapped, 1.3f, -0.1f),
                 tex1Dfetch<float2>(bytes, 1).y,         tex1Dfetch<float2>(bytes, 2).x};
  memcpy(out, all, sizeof all);
}

int main() {
  // The value at (x, y, z) is x + 4 y + 12 z. It goes through pitched memory into an array.
  std::vector<float> values(24);
  std::iota(values.begin(), values.end(), 0);
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(values.data(), 16, 4, 3),
  copy.extent = make_cudaExtent(16, 3, 2), copy.kind = cudaMemcpyDefault;
  OK(cudaMalloc3D(&copy.dstPtr, copy.extent));
  OK(cudaMemset3D(copy.dstPtr, 255, copy.extent));
  OK(cudaMemcpy3D(&copy));
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  copy.srcPtr = copy.dstPtr, copy.dstPtr = {}, copy.extent.width = 4;
  OK(cudaMalloc3DArray(&copy.dstArray, &format, copy.extent));
  OK(cudaMemcpy3D(&copy));

  cudaTextureObject_t volume, wrapped, bytes;
  cudaResourceDesc from = {};
  cudaTextureDesc how = {};
  from.res.array.array = copy.dstArray, how.filterMode = cudaFilterModeLinear;
  OK(cudaCreateTextureObject(&volume, &from, &how, nullptr));
  from.resType = cudaResourceTypePitch2D,
  from.res.pitch2D = {copy.srcPtr.ptr, format, 4, 3, copy.srcPtr.pitch};
  how = {}, how.normalizedCoords = 1;
  OK(cudaCreateTextureObject(&wrapped, &from, &how, nullptr));
  from.resType = cudaResourceTypeLinear,
  from.res.linear = {to_device<unsigned char>({1, 2, 3, 51}), cudaCreateChannelDesc<uchar2>(), 4};
  how = {}, how.readMode = cudaReadModeNormalizedFloat;
  OK(cudaCreateTextureObject(&bytes, &from, &how, nullptr));

  float *out = zeros<float>(6);
  sample<<<1, 1>>>(out, volume, wrapped, bytes);
  CHECK(to_host(out, 6) == std::vector<float>({21, 9.25f, 8, 9, 0.2f, 0}));
  OK(cudaDestroyTextureObject(volume));
  OK(cudaFreeArray(copy.dstArray));
}
