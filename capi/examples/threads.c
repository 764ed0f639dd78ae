// 256 threads each map one shared array and one of their own, and launch on their own queues.
#include "example.h"
#include <pthread.h>

enum { THREADS = 256, ROUNDS = 50, N = 128 };
static float shared[N];
static davit_kernel saxpy;

// Returns how many results were wrong.
static void *work(void *number) {
  float own[N] = {0}, scale = (long)number;
  davit_item items[] = {
      {.struct_size = sizeof *items, .host = shared, .size = sizeof shared, .flags = DAVIT_MAP_TO},
      {.struct_size = sizeof *items,
       .host = own,
       .size = sizeof own,
       .flags = DAVIT_MAP_TO | DAVIT_MAP_FROM},
  };
  davit_arg args[] = {davit_arg_int(N), davit_arg_float(scale), davit_arg_mapped(shared),
                      davit_arg_mapped(own)};
  davit_queue queue;
  TRY(davit_queue_of_thread(0, &queue));
  long wrong = 0;
  for (int round = 1; round <= ROUNDS; round++) {
    TRY(davit_batch(0, DAVIT_OP_MAP, items, 2, queue));
    TRY(davit_launch(saxpy, NULL, args, 4, queue));
    TRY(davit_batch(0, DAVIT_OP_UNMAP, items, 2, queue));
    TRY(davit_queue_synchronize(queue));
    for (int i = 0; i < N; i++) wrong += own[i] != round * scale * i;
  }
  return (void *)wrong;
}

int main(int argc, char **argv) {
  saxpy = load_kernel(0, argc > 1 ? argv[1] : "kernels.so", "saxpy");
  for (int i = 0; i < N; i++) shared[i] = i;
  pthread_t threads[THREADS];
  for (long t = 0; t < THREADS; t++)
    if (pthread_create(&threads[t], NULL, work, (void *)t)) return 1;
  long wrong = 0;
  for (int t = 0; t < THREADS; t++) {
    void *count;
    pthread_join(threads[t], &count);
    wrong += (long)count;
  }
  davit_statistics totals = {.struct_size = sizeof totals};
  TRY(davit_device_statistics(0, &totals));
  printf("%ld launches, %ld wrong values, %ld mappings left\n", (long)totals.launches, wrong,
         (long)totals.mappings);
  return wrong || totals.mappings || totals.launches != THREADS * ROUNDS;
}
