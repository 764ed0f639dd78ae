// The forces among bodies, with vector types.
#include <cuda_runtime.h>

#include "../common.h"

__host__ __device__ float3 pull(float4 on, float4 by, float3 sum) {
  float3 d = make_float3(by.x - on.x, by.y - on.y, by.z - on.z);
  float near = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + 1), scale = by.w * near * near * near;
  return make_float3(sum.x + d.x * scale, sum.y + d.y * scale, sum.z + d.z * scale);
}

__global__ void forces(const float4 *bodies, float3 *out, float4 sun) {
  extern __shared__ float4 tile[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float3 sum = pull(bodies[i], sun, {});
  for (unsigned block = 0; block < gridDim.x; block++) {
    tile[threadIdx.x] = bodies[block * blockDim.x + threadIdx.x];
    __syncthreads();
    for (unsigned k = 0; k < blockDim.x; k++) sum = pull(bodies[i], tile[k], sum);
    __syncthreads();
  }
  out[i] = sum;
}

int main() {
  const int n = 512;
  const float4 sun = make_float4(1, 2, 3, 500);
  std::vector<float4> bodies(n);
  for (float4 &body : bodies)
    for (int axis = 0; axis < 4; axis++) body[axis] = noise<float>(1, 20)[0];
  float3 *d_out = zeros<float3>(n);
  forces<<<n / 64, 64, 64 * sizeof(float4)>>>(to_device(bodies), d_out, sun);
  auto out = to_host(d_out, n);
  for (int i = 0; i < n; i++) {
    float3 sum = pull(bodies[i], sun, {});
    for (float4 other : bodies) sum = pull(bodies[i], other, sum);
    for (int axis = 0; axis < 3; axis++) CHECK(fabs(out[i][axis] - sum[axis]) < 1e-3);
  }
}
