// Stand-ins for CUDA kernels: the images that `davit cc` builds for the CPU, run one block at a
// time. The layouts are those of backends/src/cpu/grid/abi.rs. Warp functions are beyond it.
#include "double.h"
#include <unistd.h>

enum { BARRIER = 0, YIELD = 5, CANNOT_RUN = 77 };

typedef struct {
  uint16_t question, thread;
  uint32_t block_x, detail;
  uint64_t value;
} Request;

typedef struct {
  unsigned thread[3], block[3], block_size[3], grid_size[3], end_x;
  const void *arguments;
  Request *request;
  void *runtime, *wait;
} Start;

typedef struct {
  _Alignas(64) char frame[320];
  void *(*next)(void *frame, uint64_t answer);
  bool is_at_barrier;
} Thread;

struct Grid {
  uint32_t version, max_threads;
  void (*entry)(const Start *);
  void *(*coroutine)(const Start *, void *frame);
  size_t count, places[][2];
};

// Notes where a thread has stopped, and says whether it is to run again before the next barrier.
static bool file(Thread *thread, const Request *request, uint64_t *votes) {
  if (!thread->next) return false;
  if (request->question != BARRIER && request->question != YIELD) {
    fputs("the double cannot run this kernel\n", stderr);
    _exit(CANNOT_RUN);
  }
  thread->is_at_barrier = request->question == BARRIER;
  *votes += thread->is_at_barrier && request->value;
  return !thread->is_at_barrier;
}

static void run_block(const struct Grid *grid, Start start, Thread *threads) {
  const unsigned *size = start.block_size, count = size[0] * size[1] * size[2];
  uint64_t votes = 0, answer = 0;
  unsigned waiting = 0;
  bool goes_on = false;
  for (unsigned t = 0; t < count; t = start.request->thread + 1, waiting++) {
    memcpy(start.thread, (unsigned[]){t % size[0], t / size[0] % size[1], t / size[0] / size[1]},
           12);
    if (!(threads[waiting].next = grid->coroutine(&start, threads[waiting].frame))) break;
    goes_on |= file(&threads[waiting], start.request, &votes);
  }
  for (bool any = true; any;) {
    bool releases = !goes_on;
    if (releases) answer = votes, votes = 0;
    any = goes_on = false;
    for (Thread *it = threads; it < threads + waiting; it++) {
      any |= it->next != NULL;
      if (!it->next || (it->is_at_barrier && !releases)) continue;
      it->next = it->next(it->frame, answer);
      goes_on |= file(it, start.request, &votes);
    }
  }
}

void run_grid(CUfunction function, const unsigned shape[6], const char *arguments) {
  const struct Grid *grid = function->grid;
  // A GPU aligns its parameters from another base.
  _Alignas(8) char packed[4096];
  for (size_t i = 0; i < grid->count; i++) {
    if ((int)grid->places[i][1] != function->sizes[i])
      forbidden("the images of %s disagree about parameter %zu", function->name, i);
    memcpy(packed + grid->places[i][0], arguments + function->offsets[i], function->sizes[i]);
  }
  Request request;
  Start start = {.arguments = packed, .request = &request};
  memcpy(start.grid_size, shape, 12), memcpy(start.block_size, shape + 3, 12);
  Thread *threads = aligned_alloc(64, 1024 * sizeof *threads);
  for (unsigned *at = start.block; at[2] < shape[2]; at[2]++, at[1] = 0)
    for (; at[1] < shape[1]; at[1]++, at[0] = 0)
      for (; at[0] < shape[0]; at[0]++) {
        start.end_x = at[0] + 1;
        grid->entry ? grid->entry(&start) : run_block(grid, start, threads);
      }
  free(threads);
}
