// Devices, signals, streams, shared memory, OpenMP's routines and the debugger's symbols.
#include "host.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

static volatile long *cells;

static int append(int device, long digit, const void **signal, _Offload_stream *stream) {
  OFFLOAD offload =
      __offload_target_acquire2(TARGET_MIC, device, 0, &status, "a.c", 1, (const void **)stream);
  VarDesc vars[] = {offload_describe(c_void_ptr, IN, &cells, 8, 1), S(IN, digit)};
  return __offload_offload1(offload, "append", 0, 2, vars, NULL, 0, NULL, signal);
}

static int wait_for(int device, const void *signal) {
  return __offload_offload1(ACQUIRE(device), NULL, 1, 0, NULL, NULL, 1, &signal, NULL);
}

static int wait_for_stream(int device, _Offload_stream stream) {
  return __offload_offload3(ACQUIRE(device), NULL, 1, 0, NULL, NULL, -1, NULL, NULL, 0, NULL, 0,
                            (const void **)&stream);
}

static void devices(void) {
  _Offload_status fresh = OFFLOAD_STATUS_INITIALIZER;
  CHECK(fresh.result == OFFLOAD_DISABLED && fresh.device_number == -1);
  CHECK(__offload_init_library() && _Offload_number_of_devices() == 2);
  CHECK(_Offload_get_device_number() == -1 && _Offload_get_physical_device_number() == -1);
  CHECK(look(-1).device == 0 && look(3).physical == 1 && status.device_number == 1);
  OFFLOAD_STATUS_INIT(status);
  CHECK(status.result == OFFLOAD_DISABLED && status.device_number == 1);
  CHECK(!ACQUIRE(-2) && status.result == OFFLOAD_ERROR);
  CHECK(!__offload_target_acquire(TARGET_HOST, 0, 0, &status, "a.c", 1) &&
        status.device_number == -1);
  struct facts it;
  OFFLOAD offload = __offload_target_acquire1(&(int){1}, "a.c", 1);
  CHECK(__offload_offload1(offload, "look", 0, VARS(S(OUT, it)), NULL, 0, NULL, NULL) &&
        it.device == 1);
}

static void signals(void) {
  const void *first = "first", *second = "second";
  cells[0] = cells[1] = 0;
  CHECK(append(0, 1, &first, NULL) && append(0, 2, &second, NULL));
  CHECK(_Offload_signaled(0, (void *)first) == 0 && _Offload_signaled(1, (void *)first) == -1);
  CHECK(!wait_for(1, first) && status.result == OFFLOAD_ERROR);
  cells[0] = 1;
  CHECK(wait_for(0, second) && cells[1] == 12 && _Offload_signaled(0, (void *)second) == 1);

  // A failure reaches whoever waits, and the offload's own status.
  _Offload_status early;
  OFFLOAD offload = __offload_target_acquire(TARGET_MIC, 0, 0, &early, "a.c", 1);
  CHECK(__offload_offload1(offload, "exported", 0, VARS(S(OUT, first)), NULL, 0, NULL, &first));
  CHECK(!wait_for(0, first) && early.result == OFFLOAD_ERROR && status.result == OFFLOAD_ERROR);
}

static void finish_task(void *task) { __atomic_store_n((long *)task, cells[1], __ATOMIC_RELEASE); }

static void tasks(void) {
  long task = 0, digit = 7;
  cells[0] = cells[1] = 0;
  __offload_register_task_callback(finish_task);
  CHECK(__offload_offload3(ACQUIRE(0), "append", 0,
                           VARS(offload_describe(c_void_ptr, IN, &cells, 8, 1), S(IN, digit)), NULL,
                           0, NULL, (const void **)&task, 0, NULL, OFFLOAD_TASK, NULL));
  cells[0] = 1;
  while (__atomic_load_n(&task, __ATOMIC_ACQUIRE) != 7) usleep(100);
}

static void streams(void) {
  _Offload_stream one = _Offload_stream_create(1, 1), other = _Offload_stream_create(1, 1);
  _Offload_stream wide = _Offload_stream_create(0, 9999), all[] = {one, other, wide};
  CHECK(one && other && wide && !_Offload_stream_create(0, 0) && !_Offload_stream_create(-1, 1));
  cells[0] = cells[1] = 0;
  for (int digit = 1; digit <= 3; digit++)
    CHECK(append(0, digit, NULL, &one) && status.device_number == 1);
  CHECK(!_Offload_stream_completed(1, one) && _Offload_stream_completed(1, other) == 1);
  CHECK(!_Offload_device_streams_completed(1) && _Offload_device_streams_completed(0) == 1);
  CHECK(!_Offload_stream_is_empty(0) && !_Offload_stream_completed(-1, 0));
  CHECK(_Offload_stream_completed(0, one) == -1 && !_Offload_stream_destroy(0, one));
  cells[0] = 1;
  CHECK(wait_for_stream(1, one) && cells[1] == 123 && _Offload_stream_is_empty(one) == 1);

  struct facts seen[3];
  for (int i = 0; i < 3; i++)
    CHECK(__offload_offload3(ACQUIRE(i < 2), "look", 0, VARS(S(OUT, seen[i])), NULL, 0, NULL, NULL,
                             0, NULL, 0, (const void **)&all[i]));
  CHECK(wait_for_stream(-1, 0));
  int cores = omp_get_num_procs_target(TARGET_MIC, 0);
  CHECK(seen[0].cores == 1 && seen[2].cores == cores &&
        (seen[0].core != seen[1].core) == (cores > 1));
  CHECK(look(1).cores == cores);
  CHECK(_Offload_stream_destroy(1, one) == 1 && _Offload_stream_delete(other) == 1);
  CHECK(!_Offload_stream_delete(one) && _Offload_stream_is_empty(one) == -1 &&
        !append(0, 1, NULL, &one));
}

static void settings(void) {
  int own = omp_get_max_threads(), usual = omp_get_max_threads_target(TARGET_MIC, 1), chunk;
  omp_sched_t kind;
  struct team it;
  omp_set_num_threads_target(TARGET_MIC, 0, usual + 3);
  omp_set_nested_target(TARGET_MIC, 0, 1);
  omp_set_schedule_target(TARGET_MIC, 0, omp_sched_guided, 9);
  RUN("look_at_team", S(OUT, it));
  CHECK(it.size == usual + 3 && it.nested && !it.dynamic && it.kind == omp_sched_guided &&
        it.chunk == 9);
  omp_set_dynamic_target(TARGET_MIC, 0, 1);
  RUN("look_at_team", S(OUT, it));
  omp_get_schedule_target(TARGET_MIC, 0, &kind, &chunk);
  CHECK(it.dynamic && omp_get_dynamic_target(TARGET_MIC, 0) &&
        omp_get_nested_target(TARGET_MIC, 0));
  CHECK(omp_get_max_threads_target(TARGET_MIC, 0) == usual + 3 && kind == omp_sched_guided &&
        chunk == 9);
  CHECK(RUN_ON(1, "look_at_team", S(OUT, it)) && it.most == usual && !it.nested);
  CHECK(omp_get_max_threads() == own && !omp_get_dynamic() &&
        !omp_get_dynamic_target(TARGET_MIC, 1));
}

#define ON DEFAULT_TARGET_TYPE, DEFAULT_TARGET_NUMBER
static omp_lock_target_t plain;
static omp_nest_lock_target_t nested;
static volatile long under_plain, under_nested;

static void *contend(void *unused) {
  for (int i = 0; i < 2000; i++) {
    omp_set_lock_target(ON, &plain), under_plain++, omp_unset_lock_target(ON, &plain);
    omp_set_nest_lock_target(ON, &nested);
    CHECK(omp_test_nest_lock_target(ON, &nested) == 2);
    omp_unset_nest_lock_target(ON, &nested), under_nested++,
        omp_unset_nest_lock_target(ON, &nested);
  }
  return NULL;
}

static void *try_both(void *unused) {
  CHECK(!omp_test_lock_target(ON, &plain) && !omp_test_nest_lock_target(ON, &nested));
  return NULL;
}

static void locks(void) {
  pthread_t other;
  memset(&plain, 7, sizeof plain), memset(&nested, 7, sizeof nested);
  omp_init_lock_target(ON, &plain), omp_init_nest_lock_target(ON, &nested);
  CHECK(omp_test_lock_target(ON, &plain) && omp_test_nest_lock_target(ON, &nested) == 1);
  CHECK(!pthread_create(&other, NULL, try_both, NULL) && !pthread_join(other, NULL));
  CHECK(!pthread_create(&other, NULL, contend, NULL));
  omp_unset_lock_target(ON, &plain), omp_unset_nest_lock_target(ON, &nested);
  CHECK(!contend(NULL) && !pthread_join(other, NULL) && under_plain == 4000 &&
        under_nested == 4000);
  omp_destroy_lock_target(ON, &plain), omp_destroy_nest_lock_target(ON, &nested);
}

static void impossible_images(char *image) {
  int64_t size = *(int64_t *)image, sizes[] = {-1, 0, 63, size - 1, 1ll << 31, 1ll << 50};
  char *copy = memcpy(malloc(1 << 20), image, 1 << 20);
  for (int i = 0; i < 6; i++) {
    *(int64_t *)copy = sizes[i];
    CHECK(!__offload_register_image(copy));
  }
  *(int64_t *)copy = size, copy[8 + sizeof "tests?origin" + 16] = 1;
  CHECK(!__offload_register_image(copy) && !__offload_register_image(NULL));
}

// One breakpoint, as a debugger sets it.
static unsigned char *patched, saved;

static void hit(int signal, siginfo_t *info, void *context) {
  *patched = saved, patched = NULL;
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]--;
}

static void break_in(void (*function)(void)) {
  struct sigaction action = {.sa_sigaction = hit, .sa_flags = SA_SIGINFO};
  patched = (unsigned char *)function, saved = *patched;
  CHECK(!sigaction(SIGTRAP, &action, NULL));
  CHECK(!mprotect(patched - (size_t)patched % 4096, 4096, PROT_READ | PROT_WRITE | PROT_EXEC));
  *patched = 0xcc;
}

int main(int argc, char **argv) {
  char *image = image_of(argv[1]);
  CHECK(__dbg_api_major_version == 1 && __dbg_api_minor_version == 0 && __dbg_target_id == -1);
  __dbg_is_attached = 1;
  break_in(__dbg_target_so_loaded);
  CHECK(__offload_register_image(image) && __offload_register_image(image));
  CHECK(!__offload_target_image_is_executable(image));
  CHECK(look(1).process == __dbg_target_so_pid && __dbg_target_id == 1 &&
        !strcmp(__dbg_target_exe_name, "tests"));
  CHECK(!patched);
  break_in(__dbg_target_so_unloaded);

  cells = _Offload_shared_aligned_malloc(16, 1 << 16);
  CHECK(cells && (size_t)cells % (1 << 16) == 0);
  CHECK(!_Offload_shared_aligned_malloc(8, 24) && !_Offload_shared_malloc(-1));
  devices(), signals(), tasks(), streams();
  _Offload_shared_aligned_free((void *)cells);
  cells = _Offload_shared_malloc(16), cells[0] = 1, cells[1] = 4;
  CHECK(append(1, 2, NULL, NULL) && cells[1] == 42);
  _Offload_shared_free((void *)cells), _Offload_shared_free(NULL);
  settings(), locks(), impossible_images(image);
  CHECK(patched);
  __offload_unregister_image(image);
  CHECK(!patched);
  REFUSED("no entry named", "look", S(IN, argc));
}
