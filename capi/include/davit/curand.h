// cuRAND's API for the host. Every kind of generator is Philox, which the host runs, so the numbers
// are not NVIDIA's. Where NVIDIA's header comes later in the path, that is used instead.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#if __has_include_next(<curand.h>)
#include_next <curand.h>
#else
#include <vector>

#include "curand_kernel.h"

typedef enum curandStatus {
  CURAND_STATUS_SUCCESS,
  CURAND_STATUS_NOT_INITIALIZED = 101,
  CURAND_STATUS_LAUNCH_FAILURE = 201
} curandStatus_t;
typedef enum curandRngType {
  CURAND_RNG_PSEUDO_DEFAULT = 100,
  CURAND_RNG_PSEUDO_XORWOW,
  CURAND_RNG_PSEUDO_MRG32K3A = 121,
  CURAND_RNG_PSEUDO_MTGP32 = 141,
  CURAND_RNG_PSEUDO_MT19937,
  CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161
} curandRngType_t;
typedef enum curandOrdering {
  CURAND_ORDERING_PSEUDO_BEST = 100,
  CURAND_ORDERING_PSEUDO_DEFAULT,
  CURAND_ORDERING_PSEUDO_SEEDED,
  CURAND_ORDERING_PSEUDO_LEGACY
} curandOrdering_t;

typedef struct curandGenerator_st {
  unsigned long long kind, seed, offset;
  cudaStream_t stream;
  curandStatePhilox4_32_10 state;
} *curandGenerator_t;

// Applies a change, and starts the sequence again.
#define DAVIT_SETTING(name, T, ...)                                                                \
  DAVIT_INLINE curandStatus_t name(curandGenerator_t it, T value) {                                \
    if (!it) return CURAND_STATUS_NOT_INITIALIZED;                                                 \
    return __VA_ARGS__, curand_init(it->seed, it->kind, it->offset, &it->state),                   \
           CURAND_STATUS_SUCCESS;                                                                  \
  }
DAVIT_SETTING(curandSetPseudoRandomGeneratorSeed, unsigned long long, it->seed = value)
DAVIT_SETTING(curandSetGeneratorOffset, unsigned long long, it->offset = value)
DAVIT_SETTING(curandSetGeneratorOrdering, curandOrdering_t, (void)value)

DAVIT_INLINE curandStatus_t curandCreateGenerator(curandGenerator_t *made, curandRngType_t kind) {
  return curandSetGeneratorOffset(*made = new curandGenerator_st{kind, 0, 0, nullptr, {}}, 0);
}
#define curandCreateGeneratorHost curandCreateGenerator
DAVIT_INLINE curandStatus_t curandDestroyGenerator(curandGenerator_t it) {
  return delete it, CURAND_STATUS_SUCCESS;
}
DAVIT_INLINE curandStatus_t curandSetStream(curandGenerator_t it, cudaStream_t stream) {
  return it ? it->stream = stream, CURAND_STATUS_SUCCESS : CURAND_STATUS_NOT_INITIALIZED;
}

#define DAVIT_GENERATE(name, T, parameters, ...)                                                   \
  DAVIT_INLINE curandStatus_t curandGenerate##name(curandGenerator_t it, T *out,                   \
                                                   size_t count DAVIT_UNPACK parameters) {         \
    if (!it) return CURAND_STATUS_NOT_INITIALIZED;                                                 \
    std::vector<T> values(count);                                                                  \
    auto *state = &it->state;                                                                      \
    for (T &value : values) value = __VA_ARGS__;                                                   \
    bool has_failed =                                                                              \
        cudaMemcpyAsync(out, values.data(), count * sizeof(T), cudaMemcpyDefault, it->stream) ||   \
        cudaStreamSynchronize(it->stream);                                                         \
    return has_failed ? CURAND_STATUS_LAUNCH_FAILURE : CURAND_STATUS_SUCCESS;                      \
  }
DAVIT_GENERATE(, unsigned, (), curand(state))
DAVIT_GENERATE(Uniform, float, (), curand_uniform(state))
DAVIT_GENERATE(UniformDouble, double, (), curand_uniform_double(state))
DAVIT_GENERATE(Normal, float, (, float mean, float deviation),
               mean + deviation * curand_normal(state))
DAVIT_GENERATE(NormalDouble, double, (, double mean, double deviation),
               mean + deviation * curand_normal_double(state))
#endif
