// A kernel's threads, as the code that `ptx-to-ir` makes sees them. compiler/src/ptx/mod.rs has the
// contract of the `ptx_` functions.
#pragma once
#include "double.h"

enum { WARP = 32, STACK = 256 << 10, BARRIERS = 16 };

typedef struct {
  const char *begin;
  size_t size;
} Range;

typedef struct {
  Launch *launch;
  CUcontext context;
  void *parameters[MAX_PARAMETERS];
  // Where a thread goes back to when it waits.
  void *scheduler;
  CUresult fault;
  // Memory that it has lately been allowed to touch.
  Range known[8];
  unsigned next_known;
} Grid;

typedef enum { READY, POLLING, AT_BARRIER, AT_EXCHANGE, AT_ACTIVE_MASK, EXITED } State;

typedef struct {
  uint32_t tid[3], ntid[3], ctaid[3], nctaid[3], laneid, warpid, dynamic_smem_size, smid;
  char *shared;
  uint64_t lanes[WARP];

  Grid *grid;
  struct Block *block;
  char *stack;
  void *resume;
  State state;
  // What it waits at: a barrier's number, a mask or a site.
  uint32_t key, answer;
  uint64_t value;
} Thread;

// Ends the launch, and gives its context this sticky error.
__attribute__((noreturn, visibility("hidden"))) void fail(Thread *thread, CUresult fault);
