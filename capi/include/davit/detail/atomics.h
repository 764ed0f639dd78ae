// Atomic functions.
#pragma once

#define DAVIT_ATOMIC_IN(name, T, parameters, ...)                                                  \
  DAVIT_DEVICE T name parameters {                                                                 \
    T old;                                                                                         \
    __VA_ARGS__;                                                                                   \
    return old;                                                                                    \
  }
// A block's scope is served by the device's. On a CPU that is the system's too.
#ifdef DAVIT_ON_GPU
#define DAVIT_ATOMIC_ON_SYSTEM(name, ...)
#else
#define DAVIT_ATOMIC_ON_SYSTEM(name, ...) DAVIT_ATOMIC_IN(atomic##name##_system, __VA_ARGS__)
#endif
#define DAVIT_ATOMIC(name, ...)                                                                    \
  DAVIT_ATOMIC_IN(atomic##name, __VA_ARGS__)                                                       \
  DAVIT_ATOMIC_IN(atomic##name##_block, __VA_ARGS__)                                               \
  DAVIT_ATOMIC_ON_SYSTEM(name, __VA_ARGS__)

#define DAVIT_FETCH(name, T, operation)                                                            \
  DAVIT_ATOMIC(name, T, (T * at, T value),                                                         \
               old = __atomic_fetch_##operation(at, value, DAVIT_ATOMIC_ORDER))
#define DAVIT_EXCHANGE(T)                                                                          \
  DAVIT_ATOMIC(Exch, T, (T * at, T value), __atomic_exchange(at, &value, &old, DAVIT_ATOMIC_ORDER))
#define DAVIT_COMPARE_AND_SWAP(T)                                                                  \
  DAVIT_ATOMIC(CAS, T, (T * at, T expected, T value), old = expected; __atomic_compare_exchange_n( \
                   at, &old, value, false, DAVIT_ATOMIC_ORDER, DAVIT_ATOMIC_ORDER))
#define DAVIT_STEP(name, instruction)                                                              \
  DAVIT_ATOMIC(name, unsigned, (unsigned *at, unsigned limit),                                     \
               old = __nvvm_atom_##instruction##_gen_ui(at, limit))

#define DAVIT_INTEGER_ATOMICS(T)                                                                   \
  DAVIT_FETCH(Add, T, add)                                                                         \
  DAVIT_FETCH(Sub, T, sub)                                                                         \
  DAVIT_EXCHANGE(T)                                                                                \
  DAVIT_FETCH(Min, T, min)                                                                         \
  DAVIT_FETCH(Max, T, max)                                                                         \
  DAVIT_FETCH(And, T, and)                                                                         \
  DAVIT_FETCH(Or, T, or)                                                                           \
  DAVIT_FETCH(Xor, T, xor) DAVIT_COMPARE_AND_SWAP(T)

DAVIT_INTEGER_ATOMICS(int)
DAVIT_INTEGER_ATOMICS(unsigned)
DAVIT_INTEGER_ATOMICS(unsigned long long)
DAVIT_FETCH(Min, long long, min)
DAVIT_FETCH(Max, long long, max)
DAVIT_FETCH(Add, float, add)
DAVIT_FETCH(Add, double, add)
DAVIT_EXCHANGE(float)
DAVIT_COMPARE_AND_SWAP(unsigned short)
DAVIT_STEP(Inc, inc)
DAVIT_STEP(Dec, dec)

#ifdef DAVIT_ON_GPU
// The compiler's atomics reach no further than the device. `letter` names T's kind of register.
#define DAVIT_SYSTEM(name, T, letter, instruction, operand)                                        \
  DAVIT_ATOMIC_IN(atomic##name##_system, T, (T * at, T value),                                     \
                  asm volatile("atom.sys." instruction                                             \
                               " %0, [%1], %2;" : "=" letter(old) : "l"(at),                       \
                               letter(operand) : "memory"))
#define DAVIT_SYSTEM_CAS(T, letter, bits)                                                          \
  DAVIT_ATOMIC_IN(atomicCAS_system, T, (T * at, T expected, T value),                              \
                  asm volatile("atom.sys.cas.b" bits                                               \
                               " %0, [%1], %2, %3;" : "=" letter(old) : "l"(at),                   \
                               letter(expected), letter(value) : "memory"))
#define DAVIT_SYSTEM_INTEGERS(T, letter, sign, bits)                                               \
  DAVIT_SYSTEM(Add, T, letter, "add.u" bits, value)                                                \
  DAVIT_SYSTEM(Sub, T, letter, "add.u" bits, (T)(0ull - value))                                    \
  DAVIT_SYSTEM(Exch, T, letter, "exch.b" bits, value)                                              \
  DAVIT_SYSTEM(Min, T, letter, "min." sign bits, value)                                            \
  DAVIT_SYSTEM(Max, T, letter, "max." sign bits, value)                                            \
  DAVIT_SYSTEM(And, T, letter, "and.b" bits, value)                                                \
  DAVIT_SYSTEM(Or, T, letter, "or.b" bits, value)                                                  \
  DAVIT_SYSTEM(Xor, T, letter, "xor.b" bits, value) DAVIT_SYSTEM_CAS(T, letter, bits)

DAVIT_SYSTEM_INTEGERS(int, "r", "s", "32")
DAVIT_SYSTEM_INTEGERS(unsigned, "r", "u", "32")
DAVIT_SYSTEM_INTEGERS(unsigned long long, "l", "u", "64")
DAVIT_SYSTEM(Min, long long, "l", "min.s64", value)
DAVIT_SYSTEM(Max, long long, "l", "max.s64", value)
DAVIT_SYSTEM(Add, float, "f", "add.f32", value)
DAVIT_SYSTEM(Add, double, "d", "add.f64", value)
DAVIT_SYSTEM(Exch, float, "f", "exch.b32", value)
DAVIT_SYSTEM_CAS(unsigned short, "h", "16")
DAVIT_SYSTEM(Inc, unsigned, "r", "inc.u32", value)
DAVIT_SYSTEM(Dec, unsigned, "r", "dec.u32", value)
#endif
