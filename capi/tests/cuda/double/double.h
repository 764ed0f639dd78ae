// A strict test double of NVIDIA's driver. docs/testing.md says what it checks, and lists the
// DOUBLE_ variables that steer it. One lock guards all its state; streams work outside it.
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { MAX_GPUS = 4, MAX_PARAMETERS = 256, SHARED_LIMIT = 227 << 10 };

struct CUctx_st {
  int device, retained;
  // The bytes that its kernels may allocate, and have.
  size_t heap_limit, heap_used;
  bool has_used_heap;
  // The sticky error, once it has one.
  CUresult fault;
  bool reaches[MAX_GPUS];
};

// Everything that a program can leak is on one list.
typedef enum { DEVICE, PINNED, MANAGED, REGISTERED, HEAP, GLOBAL, STREAM, EVENT, MODULE, FUNCTION } Kind;
typedef struct Object {
  struct Object *next;
  Kind kind;
  CUcontext context;
  // The bytes, if it is memory.
  char *begin;
  size_t size;
} Object;

extern pthread_mutex_t lock;
extern pthread_cond_t changed;
extern Object *objects;
extern __thread CUcontext current;
extern __thread bool is_in_callback;

void *make(Kind kind, size_t size);
void unmake(void *object);
// Checks that a handle is a live one of that kind.
void *live(void *object, Kind kind);

long setting(const char *name, long otherwise);
__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void forbidden(const char *format, ...);

// Every call starts by taking the lock, and may be made to fail.
typedef enum { ANY_TIME, INITIALIZED, IN_CONTEXT } Needs;
CUresult enter(const char *call, Needs needs);
void leave(CUresult *);
#define BEGIN(needs) CUresult failure __attribute__((cleanup(leave))) = enter(__func__, needs)
#define ENTER(needs)                                                                               \
  BEGIN(needs);                                                                                    \
  if (failure) return failure
// A call that releases or waits does so even if it is made to fail.
#define INJECTED CUDA_ERROR_UNKNOWN
#define ENTER_ANYWAY(needs)                                                                        \
  BEGIN(needs);                                                                                    \
  if (failure && failure != INJECTED) return failure

// Work for a stream. `run` is called without the lock, and then the step is freed.
typedef struct Step {
  struct Step *next;
  bool runs_after_a_fault;
  void (*run)(struct Step *, CUcontext);
} Step;
void add_step(CUstream stream, Step *step);
void finish_stream(CUstream stream);
// Waits for all the work in the current context.
void finish_context(void);

// The memory that holds this byte, or NULL.
Object *memory_with(const void *address);
// The memory that holds all these bytes, or NULL.
Object *memory_at(const void *address, size_t size);
void *allocate_in_kernel(CUcontext context, size_t size);
void free_in_kernel(void *address);
// Device memory can be touched only between these, which nest.
void open_device_memory(void);
void close_device_memory(void);

struct CUfunc_st {
  Object object;
  CUmodule module;
  char *name;
  int count, offsets[MAX_PARAMETERS], sizes[MAX_PARAMETERS], max_threads, max_dynamic_shared;
  // What each thread needs, and whether the kernel has been used, which loads it.
  int registers;
  bool is_loaded;
  // The shared memory that the assembler has given it, and that its translation has.
  size_t static_shared, shared_size;
  void (*code)(void *thread, void **parameters);
};

typedef struct {
  Step step;
  CUfunction function;
  // The grid, the block and the bytes of dynamic shared memory.
  unsigned shape[7];
  _Alignas(16) char arguments[4096];
} Launch;

// Executes a kernel on the calling thread, and returns its fault.
CUresult run_grid(Launch *launch, CUcontext context);
// Frees what the calling thread has kept for that.
void free_stacks(void);
void flush_printf(void);
bool is_in_module(CUmodule module, const void *address);
Object *find_global(CUmodule module, const char *name);
// The name behind a function's device address.
const char *function_name(CUmodule module, uint64_t address);

#pragma GCC visibility pop
