// Each of a kernel's threads has its own errno, rounding, exception and control variables, although
// they share a few system threads with each other and with the host's team.
#include "check.h"
#include <cerrno>
#include <omp.h>
#include <xmmintrin.h>

#pragma omp begin declare target
static int slow_to_make() {
  for (int i = 0; i < 1000; i++) {
#pragma omp flush
  }
  return 42;
}

static bool keeps_its_state() {
  int me = omp_get_thread_num(), caught = -1;
  unsigned before = _MM_GET_ROUNDING_MODE(), own = me % 2 ? _MM_ROUND_UP : _MM_ROUND_DOWN;
  static int once = slow_to_make();
  try {
    try {
      throw me;
    } catch (...) {
      errno = me + 1, _MM_SET_ROUNDING_MODE(own), omp_set_num_threads(me + 1);
#pragma omp barrier
      if (errno == me + 1) throw;
    }
  } catch (int value) {
    caught = value;
  }
  return caught == me && before == _MM_ROUND_TOWARD_ZERO && _MM_GET_ROUNDING_MODE() == own &&
         omp_get_max_threads() == me + 1 && once == 42;
}
#pragma omp end declare target

static int kernel_s_threads() {
  int threads;
#pragma omp target map(from : threads)
  threads = omp_get_max_threads(), omp_set_num_threads(3);
  return threads;
}

int main() {
  int usual = kernel_s_threads();
#pragma omp parallel num_threads(2)
  {
    int right = 0;
    omp_set_num_threads(7);
    _MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
    // An isolated device is another process, with rounding of its own.
    bool is_shared = omp_target_is_accessible(&right, sizeof right, omp_get_default_device());
#pragma omp target map(right)
    {
      if (!is_shared) _MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
#pragma omp parallel num_threads(16) reduction(+ : right)
      right += keeps_its_state();
    }
    CHECK(right == 16 && kernel_s_threads() == usual);
    CHECK(omp_get_max_threads() == 7 && _MM_GET_ROUNDING_MODE() == _MM_ROUND_TOWARD_ZERO);
  }
}
