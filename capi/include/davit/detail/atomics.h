// Atomic functions. One that changes nothing may be a turn of a spin, so on a CPU it lets the
// block's other threads run.
#pragma once

#define DAVIT_ATOMIC_IN(name, T, parameters, ...)                                                  \
  DAVIT_DEVICE T name parameters {                                                                 \
    T old;                                                                                         \
    __VA_ARGS__;                                                                                   \
    return old;                                                                                    \
  }
// Every scope is served by the widest.
#define DAVIT_ATOMIC(name, ...)                                                                    \
  DAVIT_ATOMIC_IN(atomic##name, __VA_ARGS__)                                                       \
  DAVIT_ATOMIC_IN(atomic##name##_block, __VA_ARGS__)                                               \
  DAVIT_ATOMIC_IN(atomic##name##_system, __VA_ARGS__)

#define DAVIT_FETCH(name, T, operation, is_a_poll)                                                 \
  DAVIT_ATOMIC(name, T, (T * at, T value),                                                         \
               old = __atomic_fetch_##operation(at, value, DAVIT_ATOMIC_ORDER);                    \
               if (is_a_poll) __davit_yield())
// Only a constant, as in atomicAdd(flag, 0): a sum may have many terms that happen to be zero.
#define DAVIT_ADDS_NOTHING (__builtin_constant_p(value) && value == 0)

#define DAVIT_EXCHANGE(T)                                                                          \
  DAVIT_ATOMIC(Exch, T, (T * at, T value),                                                         \
               __atomic_exchange(at, &value, &old, DAVIT_ATOMIC_ORDER);                            \
               if (old == value) __davit_yield())
#define DAVIT_COMPARE_AND_SWAP(T)                                                                  \
  DAVIT_ATOMIC(CAS, T, (T * at, T expected, T value), old = expected;                              \
               if (!__atomic_compare_exchange_n(at, &old, value, false, DAVIT_ATOMIC_ORDER,        \
                                                DAVIT_ATOMIC_ORDER) ||                             \
                   old == value) __davit_yield())
#define DAVIT_STEP(name, next)                                                                     \
  DAVIT_ATOMIC(name, unsigned, (unsigned *at, unsigned limit),                                     \
               old = __atomic_load_n(at, __ATOMIC_RELAXED);                                        \
               while (!__atomic_compare_exchange_n(at, &old, next, true, DAVIT_ATOMIC_ORDER,       \
                                                   __ATOMIC_RELAXED)){})

#define DAVIT_INTEGER_ATOMICS(T)                                                                   \
  DAVIT_FETCH(Add, T, add, DAVIT_ADDS_NOTHING)                                                     \
  DAVIT_FETCH(Sub, T, sub, false)                                                                  \
  DAVIT_EXCHANGE(T)                                                                                \
  DAVIT_FETCH(Min, T, min, false)                                                                  \
  DAVIT_FETCH(Max, T, max, DAVIT_ADDS_NOTHING)                                                     \
  DAVIT_FETCH(And, T, and, false)                                                                  \
  DAVIT_FETCH(Or, T, or, DAVIT_ADDS_NOTHING)                                                       \
  DAVIT_FETCH(Xor, T, xor, false) DAVIT_COMPARE_AND_SWAP(T)

DAVIT_INTEGER_ATOMICS(int)
DAVIT_INTEGER_ATOMICS(unsigned)
DAVIT_INTEGER_ATOMICS(unsigned long long)
DAVIT_FETCH(Min, long long, min, false)
DAVIT_FETCH(Max, long long, max, false)
DAVIT_FETCH(Add, float, add, DAVIT_ADDS_NOTHING)
DAVIT_FETCH(Add, double, add, DAVIT_ADDS_NOTHING)
DAVIT_EXCHANGE(float)
DAVIT_COMPARE_AND_SWAP(unsigned short)
DAVIT_STEP(Inc, old >= limit ? 0 : old + 1)
DAVIT_STEP(Dec, old == 0 || old > limit ? limit : old - 1)
