// Running a grid. Each thread is a fibre that runs until it waits, and the lanes of a warp have
// their turns together. Blocks run one at a time, unless those that have started only poll.
#include "threads.h"
#include <sched.h>
#include <sys/mman.h>

enum { PATIENCE = 16, MOST_RESIDENT = 256 };

typedef struct {
  // By warp, the lanes that have arrived.
  uint32_t lanes[WARP];
  uint32_t threads, votes, arrivals;
} Barrier;

typedef struct Block {
  struct Block *next;
  unsigned count, running;
  // By warp, the lanes that have not exited.
  uint32_t live[WARP];
  Barrier barriers[BARRIERS];
  char *shared;
  Thread threads[];
} Block;

// Saves the registers on this stack and its top in `from`, and takes them from the stack `to`.
__attribute__((visibility("hidden"))) void switch_stack(void **from, void *to);
__asm__(".pushsection .text; switch_stack: push %rbx; push %rbp; push %r12; push %r13; push %r14;"
        "push %r15; mov %rsp, (%rdi); mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12;"
        "pop %rbp; pop %rbx; ret; .popsection");

// The stacks that this stream's thread has to spare, linked through their last words.
static __thread char *spare_stacks;
static __thread Thread *starting;

static char **link_of(char *stack) { return (char **)(stack + STACK) - 1; }

static char *take_stack(void) {
  char *stack = spare_stacks;
  if (stack) return spare_stacks = *link_of(stack), stack;
  stack =
      mmap(0, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) forbidden("the double has no room for a thread's stack");
  return stack;
}

static void give_stack(Thread *thread) {
  if (!thread->stack) return;
  *link_of(thread->stack) = spare_stacks;
  spare_stacks = thread->stack, thread->stack = NULL;
}

static uint32_t wait_as(Thread *thread, State state, uint32_t key) {
  thread->state = state, thread->key = key;
  switch_stack(&thread->resume, thread->grid->scheduler);
  return thread->answer;
}

__attribute__((noreturn)) void ptx_exit(Thread *thread) {
  wait_as(thread, EXITED, 0);
  __builtin_unreachable();
}

void fail(Thread *thread, CUresult fault) {
  thread->grid->fault = fault;
  ptx_exit(thread);
}

// That also keeps a warp's volatile accesses in step, as programs expect of lanes that have not
// diverged.
void ptx_poll(Thread *thread) { wait_as(thread, POLLING, 0); }

uint32_t ptx_exchange(Thread *thread, uint32_t mask, uint64_t value) {
  if (!(mask >> thread->laneid & 1)) fail(thread, CUDA_ERROR_ILLEGAL_INSTRUCTION);
  thread->value = value;
  return wait_as(thread, AT_EXCHANGE, mask);
}

uint32_t ptx_shuffle(Thread *thread, uint32_t mask, uint32_t value, uint32_t lane) {
  ptx_exchange(thread, mask, value);
  return thread->lanes[lane];
}

uint32_t ptx_ballot(Thread *thread, uint32_t mask, uint32_t vote) {
  uint32_t members = ptx_exchange(thread, mask, vote), votes = 0;
  for (int lane = 0; lane < WARP; lane++) votes |= (uint32_t)(thread->lanes[lane] != 0) << lane;
  return votes & members;
}

uint32_t ptx_active_mask(Thread *thread, uint32_t site) {
  return wait_as(thread, AT_ACTIVE_MASK, site);
}

uint32_t ptx_barrier(Thread *thread, uint32_t id, uint32_t threads, uint32_t waits, uint32_t vote) {
  if (id >= BARRIERS || threads % WARP) fail(thread, CUDA_ERROR_ILLEGAL_INSTRUCTION);
  Barrier *barrier = &thread->block->barriers[id];
  barrier->lanes[thread->warpid] |= 1u << thread->laneid;
  barrier->threads = threads, barrier->votes += vote, barrier->arrivals++;
  return waits ? wait_as(thread, AT_BARRIER, id) : 0;
}

static void start_thread(void) {
  Thread *thread = starting;
  thread->grid->launch->function->code(thread, thread->grid->parameters);
  ptx_exit(thread);
}

static void give_turn(Thread *thread) {
  if (!thread->stack) {
    // Six registers, the address to return to, and one word for the alignment.
    void **top = (void **)((thread->stack = take_stack()) + STACK) - 8;
    top[6] = start_thread, top[7] = NULL;
    thread->resume = top, starting = thread;
  }
  switch_stack(&thread->grid->scheduler, thread->resume);
  if (thread->state != EXITED) return;
  give_stack(thread);
  thread->block->running--;
  thread->block->live[thread->warpid] &= ~(1u << thread->laneid);
}

#define EACH_LANE(lane, mask)                                                                      \
  for (uint32_t rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

// Releases each group of lanes that waits in this state, unless an exchange still lacks a lane.
static bool release_lanes(Thread *warp, uint32_t live, State state) {
  bool has_released = false;
  uint32_t seen = 0;
  EACH_LANE(first, live) {
    if (warp[first].state != state || seen >> first & 1) continue;
    uint32_t group = 0, key = warp[first].key;
    uint64_t values[WARP] = {0};
    EACH_LANE(lane, live) {
      if (warp[lane].state == state && warp[lane].key == key)
        group |= 1u << lane, values[lane] = warp[lane].value;
    }
    seen |= group;
    if (state == AT_EXCHANGE && group != (key & live)) continue;
    EACH_LANE(lane, group) {
      memcpy(warp[lane].lanes, values, sizeof values);
      warp[lane].state = READY, warp[lane].answer = group;
    }
    has_released = true;
  }
  return has_released;
}

// Runs a warp until it is at rest. Says whether a lane can go on without another warp's barrier.
static bool run_warp(Block *block, unsigned number) {
  Thread *warp = block->threads + WARP * number;
  uint32_t *live = &block->live[number];
  for (int turns = 1; turns <= 4 * PATIENCE; turns++) {
    unsigned states = 0;
    EACH_LANE(lane, *live) {
      if (warp[lane].state <= POLLING && !warp->grid->fault) give_turn(&warp[lane]);
      states |= 1 << warp[lane].state;
    }
    bool polls = states >> POLLING & 1;
    if (release_lanes(warp, *live, AT_EXCHANGE)) continue;
    if (!(states >> AT_ACTIVE_MASK & 1)) return polls;
    // A lane that polls may be on its way to the same instruction.
    if (!polls || turns % PATIENCE == 0) release_lanes(warp, *live, AT_ACTIVE_MASK);
  }
  return true;
}

// A warp has arrived when all its lanes have, or have exited. It then counts as a whole one.
static bool release_barrier(Block *block, unsigned id) {
  Barrier *barrier = &block->barriers[id];
  if (!barrier->arrivals) return false;
  unsigned arrived = 0, missing = 0;
  uint32_t complete = 0;
  for (unsigned warp = 0; warp * WARP < block->count; warp++) {
    if (block->live[warp] & ~barrier->lanes[warp])
      missing++;
    else if (barrier->lanes[warp])
      arrived += WARP, complete |= 1u << warp;
  }
  if (barrier->threads ? arrived < barrier->threads : missing > 0) return false;
  uint32_t answer = barrier->arrivals << 16 | barrier->votes;
  EACH_LANE(warp, complete) {
    EACH_LANE(lane, barrier->lanes[warp]) {
      Thread *thread = &block->threads[WARP * warp + lane];
      if (thread->state == AT_BARRIER && thread->key == id)
        thread->state = READY, thread->answer = answer;
      barrier->arrivals--;
    }
    barrier->lanes[warp] = 0;
  }
  barrier->votes = 0;
  return true;
}

static void run_round(Grid *grid, Block *block) {
  bool goes_on = false;
  for (unsigned warp = 0; warp * WARP < block->count; warp++) goes_on |= run_warp(block, warp);
  for (unsigned id = 0; id < BARRIERS; id++) goes_on |= release_barrier(block, id);
  if (!goes_on && block->running && !grid->fault)
    forbidden("%s would hang: its threads wait for each other", grid->launch->function->name);
}

static Block *start_block(Grid *grid, uint64_t number, Block *next) {
  const unsigned *shape = grid->launch->shape, count = shape[3] * shape[4] * shape[5];
  size_t shared = grid->launch->function->shared_size + shape[6];
  Block *block = malloc(sizeof *block + count * sizeof(Thread));
  *block = (Block){.next = next, count, count};
  if (posix_memalign((void **)&block->shared, 1024, shared)) abort();
  memset(block->shared, 0xa5, shared);
  for (unsigned t = 0; t < count; t++) {
    block->threads[t] = (Thread){
        .tid = {t % shape[3], t / shape[3] % shape[4], t / shape[3] / shape[4]},
        .ntid = {shape[3], shape[4], shape[5]},
        .ctaid = {number % shape[0], number / shape[0] % shape[1], number / shape[0] / shape[1]},
        .nctaid = {shape[0], shape[1], shape[2]},
        .laneid = t % WARP,
        t / WARP,
        shape[6],
        .shared = block->shared,
        .grid = grid,
        block};
    block->live[t / WARP] |= 1u << t % WARP;
  }
  return block;
}

CUresult run_grid(Launch *launch, CUcontext context) {
  Grid grid = {launch, context};
  for (int i = 0; i < launch->function->count; i++)
    grid.parameters[i] = launch->arguments + launch->function->offsets[i];
  uint64_t started = 0, all = (uint64_t)launch->shape[0] * launch->shape[1] * launch->shape[2];
  unsigned resident = 0, rounds = 0;
  for (Block *blocks = NULL; blocks || (started < all && !grid.fault);) {
    // A block that takes very many rounds may be waiting for another, or for the host.
    if (!blocks || ++rounds > 16 * PATIENCE) {
      if (started < all && resident < MOST_RESIDENT)
        blocks = start_block(&grid, started++, blocks), resident++;
      else
        sched_yield();
      rounds = 0;
    }
    for (Block **link = &blocks, *block; (block = *link);) {
      run_round(&grid, block);
      if (block->running && !grid.fault) {
        link = &block->next;
        continue;
      }
      for (unsigned t = 0; t < block->count; t++) give_stack(&block->threads[t]);
      *link = block->next, resident--, rounds = 0;
      free(block->shared), free(block);
    }
  }
  return grid.fault;
}

void free_stacks(void) {
  while (spare_stacks) munmap(take_stack(), STACK);
}
