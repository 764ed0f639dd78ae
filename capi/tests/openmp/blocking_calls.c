// A kernel's threads may wait for each other in the C library, even if they outnumber the cores.
#include "check.h"
#include <omp.h>
#include <pthread.h>

enum { THREADS = 40 };

int main(void) {
  int turn = THREADS - 1;
#pragma omp target map(turn)
  {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
#pragma omp parallel num_threads(THREADS)
    {
      pthread_mutex_lock(&mutex);
      while (turn != omp_get_thread_num()) pthread_cond_wait(&changed, &mutex);
      turn--;
      pthread_cond_broadcast(&changed), pthread_mutex_unlock(&mutex);
    }
  }
  CHECK(turn == -1);
}
