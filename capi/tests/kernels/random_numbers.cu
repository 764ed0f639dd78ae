// Philox's published value, and the moments of the distributions.
#include <curand.h>
#include <curand_kernel.h>

#include "common.h"

template <class State> __global__ void draw(double *sums) {
  State state;
  curand_init(7, blockIdx.x * blockDim.x + threadIdx.x, 3, &state);
  for (int i = 0; i < 100; i++) {
    double normal = curand_normal(&state),
           terms[] = {curand_uniform(&state), normal, normal * normal,
                      (double)curand_poisson(&state, 3)};
    for (int k = 0; k < 4; k++) atomicAdd(&sums[k], terms[k] / 102400);
  }
}

int main() {
  curandStatePhilox4_32_10_t state;
  curand_init(0, 0, 1, &state);
  CHECK(curand(&state) == 0xe169c58d && curand(&state) == 0xbc57ac4c &&
        curand(&state) == 0x9b00dbd8);
  curandGenerator_t generator;
  float *numbers = zeros<float>(10000);
  CHECK(!curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) &&
        !curandGenerateNormal(generator, numbers, 10000, 5, 1));
  auto drawn = to_host(numbers, 10000);
  CHECK(!curandDestroyGenerator(generator) &&
        fabs(std::accumulate(drawn.begin(), drawn.end(), 0.0) - 50000) < 400);
  for (auto kernel : {draw<curandState>, draw<curandStatePhilox4_32_10_t>}) {
    double *sums = zeros<double>(4), wanted[] = {0.5, 0, 1, 3};
    kernel<<<8, 128>>>(sums);
    auto got = to_host(sums, 4);
    for (int k = 0; k < 4; k++) CHECK(fabs(got[k] - wanted[k]) < 0.02);
  }
}
