// cuRAND's generators for device code: Philox 4x32-10 (Salmon and others, 2011) and XORWOW
// (Marsaglia, 2003).
//
// Philox follows its published definition. The others' states are XORWOW's, seeded from Philox, so
// their numbers are as good as NVIDIA's and not the same.
#pragma once
#ifndef DAVIT_LINT_HEADERS
#pragma GCC system_header
#endif
#include <math.h>

#include "cuda_runtime.h"

// Normal deviates come in pairs, and this keeps the second.
struct __davit_spare {
  double value;
  bool is_set;
};

typedef struct curandStatePhilox4_32_10 {
  uint4 ctr, output;
  uint2 key;
  unsigned STATE;
  __davit_spare spare;
} curandStatePhilox4_32_10_t;

typedef struct curandStateXORWOW {
  unsigned d, v[5];
  __davit_spare spare;
} curandStateXORWOW_t, curandState, curandState_t, curandStateMRG32k3a, curandStateMRG32k3a_t;

DAVIT_ANYWHERE uint4 curand_Philox4x32_10(uint4 words, uint2 key) {
  for (int round = 0; round < 10; round++, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
    uint64_t first = 0xd2511f53ull * words.x, second = 0xcd9e8d57ull * words.z;
    words =
        make_uint4(second >> 32 ^ words.y ^ key.x, second, first >> 32 ^ words.w ^ key.y, first);
  }
  return words;
}

DAVIT_ANYWHERE void skipahead(unsigned long long count, curandStatePhilox4_32_10 *state) {
  uint4 &counter = state->ctr;
  uint64_t blocks =
      ((uint64_t)counter.y << 32 | counter.x) + count / 4 + (state->STATE + count % 4) / 4;
  counter.x = blocks, counter.y = blocks >> 32, state->STATE = (state->STATE + count) % 4;
  state->output = curand_Philox4x32_10(counter, state->key);
}

DAVIT_ANYWHERE void curand_init(unsigned long long seed, unsigned long long sequence,
                                unsigned long long offset, curandStatePhilox4_32_10 *state) {
  *state = {make_uint4(0, 0, sequence, sequence >> 32), {}, make_uint2(seed, seed >> 32), 0, {}};
  skipahead(offset, state);
}

DAVIT_ANYWHERE unsigned curand(curandStatePhilox4_32_10 *state) {
  unsigned next = state->STATE++, word = next == 0   ? state->output.x
                                         : next == 1 ? state->output.y
                                         : next == 2 ? state->output.z
                                                     : state->output.w;
  if (next == 3) skipahead(0, state);
  return word;
}

DAVIT_ANYWHERE unsigned curand(curandStateXORWOW *state) {
  unsigned *v = state->v, t = v[0] ^ v[0] >> 2;
  v[0] = v[1], v[1] = v[2], v[2] = v[3], v[3] = v[4], v[4] ^= v[4] << 4 ^ t ^ t << 1;
  return (state->d += 362437) + v[4];
}

// It takes time in proportion to the count.
DAVIT_ANYWHERE void skipahead(unsigned long long count, curandStateXORWOW *state) {
  while (count--) curand(state);
}

DAVIT_ANYWHERE void curand_init(unsigned long long seed, unsigned long long sequence,
                                unsigned long long offset, curandStateXORWOW *state) {
  uint4 words = curand_Philox4x32_10(make_uint4(0, 0, sequence, sequence >> 32),
                                     make_uint2(seed, seed >> 32));
  *state = {words.x ^ words.w, {words.x, words.y, words.z, words.w, (words.y + words.z) | 1}, {}};
  skipahead(offset, state);
}

#define DAVIT_RANDOM(T, name, parameters, ...)                                                     \
  template <class State> DAVIT_ANYWHERE T name parameters { return __VA_ARGS__; }
// A braced list is evaluated in order.
#define DAVIT_FOUR(T, name, one)                                                                   \
  DAVIT_RANDOM(T, name, (State * state), T{one(state), one(state), one(state), one(state)})

// Above 0, and at most 1.
DAVIT_RANDOM(float, curand_uniform, (State * state), curand(state) * 0x1p-32f + 0x1p-33f)
template <class State> DAVIT_ANYWHERE double curand_uniform_double(State *state) {
  uint64_t low = curand(state);
  return (low ^ (uint64_t)curand(state) << 21) * 0x1p-53 + 0x1p-54;
}

// Box and Muller's method.
template <class State> DAVIT_ANYWHERE float2 curand_normal2(State *state) {
  float radius = sqrtf(-2 * logf(curand_uniform(state))),
        angle = (float)(2 * M_PI) * curand_uniform(state);
  return {radius * sinf(angle), radius * cosf(angle)};
}
template <class State> DAVIT_ANYWHERE double2 curand_normal2_double(State *state) {
  double radius = sqrt(-2 * log(curand_uniform_double(state))),
         angle = 2 * M_PI * curand_uniform_double(state);
  return {radius * sin(angle), radius * cos(angle)};
}
#define DAVIT_NORMAL(T, suffix)                                                                    \
  template <class State> DAVIT_ANYWHERE T curand_normal##suffix(State *state) {                    \
    if (!(state->spare.is_set = !state->spare.is_set)) return state->spare.value;                  \
    T##2 both = curand_normal2##suffix(state);                                                     \
    return state->spare.value = both.y, both.x;                                                    \
  }                                                                                                \
  DAVIT_RANDOM(T, curand_log_normal##suffix, (State * state, T mean, T deviation),                 \
               exp(mean + deviation * curand_normal##suffix(state)))
DAVIT_NORMAL(float, )
DAVIT_NORMAL(double, _double)

// It counts the arrivals of a Poisson process, or for a large mean rounds a normal deviate.
template <class State> DAVIT_ANYWHERE unsigned curand_poisson(State *state, double mean) {
  if (mean > 4000) return (unsigned)(mean + sqrt(mean) * curand_normal_double(state) + 0.5);
  unsigned count = 0;
  while ((mean += log((double)curand_uniform(state))) > 0) count++;
  return count;
}

DAVIT_FOUR(uint4, curand4, curand)
DAVIT_FOUR(float4, curand_uniform4, curand_uniform)
DAVIT_FOUR(float4, curand_normal4, curand_normal)
DAVIT_FOUR(double4, curand_uniform4_double, curand_uniform_double)
DAVIT_RANDOM(double2, curand_uniform2_double, (State * state),
             double2{curand_uniform_double(state), curand_uniform_double(state)})
