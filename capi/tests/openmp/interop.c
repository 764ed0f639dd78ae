// Interop objects: their properties, their order with tasks, and the newer entry points.
#include "native.h"
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

typedef struct {
  int32_t runtime, in_order;
  int64_t attributes;
} Spec;
typedef struct {
  int32_t version, flags, thread;
} Context;
enum { TARGET, TARGETSYNC, IMPLICIT = 1, NOWAIT = 2, IN_ORDER = 0, ATTRIBUTES = 1 };
omp_interop_t __tgt_interop_get(void *, int32_t, int64_t, int32_t, Spec *, Context *, void *);
int __tgt_interop_use60(void *, omp_interop_t, Context *, void *);
int __tgt_interop_release(void *, omp_interop_t, Context *, void *);
void __tgt_target_sync(void *, int, void *, void *);
int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *);

static long history;

static davit_status append_slowly(davit_status so_far, void *digit) {
  usleep(10000);
  history = history * 10 + (long)digit;
  return so_far;
}

static void append_now(omp_interop_t object, void *digit) {
  CHECK(omp_get_interop_int(object, omp_ipr_fr_id, NULL) == DAVIT_RUNTIME_NATIVE);
  history = history * 10 + (long)digit;
}

static void enqueue(omp_interop_t object, long digit) {
  OK(davit_queue_callback(omp_get_interop_ptr(object, omp_ipr_targetsync, NULL), append_slowly,
                          (void *)digit));
}

static void properties(void) {
  omp_interop_t object = omp_interop_none;
  int code, device;
#pragma omp interop init(target, targetsync : object) device(2)
  CHECK(omp_get_interop_int(object, omp_ipr_device_num, &code) == 2 && code == omp_irc_success);
  CHECK(omp_get_interop_int(object, omp_ipr_vendor, &code) == 0 && code == omp_irc_success);
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_fr_name, &code), "davit"));
  CHECK(!strcmp(omp_get_interop_str(object, omp_ipr_vendor_name, &code), "unknown"));
  OK(davit_queue_device(omp_get_interop_ptr(object, omp_ipr_targetsync, &code), &device));
  CHECK(device == 2);
  CHECK(!omp_get_interop_ptr(object, omp_ipr_platform, &code) && code == omp_irc_no_value);
  CHECK(!omp_get_interop_ptr(object, omp_ipr_fr_id, &code) && code == omp_irc_type_int);
  CHECK(!omp_get_interop_str(object, omp_ipr_device, &code) && code == omp_irc_type_ptr);
  CHECK(!omp_get_interop_int(object, omp_ipr_fr_name, &code) && code == omp_irc_type_str);
  int count = omp_get_num_interop_properties(object);
  CHECK(count == 2 &&
        !strcmp(omp_get_interop_name(object, omp_ipr_device_context), "device_context"));
  for (int id = omp_ipr_first - 1; id <= count; id++) {
    bool exists = id >= omp_ipr_first && id < count;
    omp_get_interop_int(object, id, &code);
    CHECK(exists == (code != omp_irc_out_of_range) &&
          exists == !!omp_get_interop_type_desc(object, id));
  }
  for (code = omp_irc_other; code <= omp_irc_no_value; code++)
    CHECK(omp_get_interop_rc_desc(object, code));
  omp_interop_t copy = object;
#pragma omp interop destroy(object)
  CHECK(!object && !omp_get_interop_int(copy, omp_ipr_fr_id, &code) && code == omp_irc_other);
}

static void foreign_work_is_ordered_with_tasks(void) {
  omp_interop_t object = omp_interop_none;
  int go = 0;
  history = 0;
#pragma omp task depend(out : history) shared(go)
  {
    while (omp_in_parallel() && !__atomic_load_n(&go, __ATOMIC_ACQUIRE)) usleep(100);
    append_slowly(0, (void *)1);
  }
#pragma omp interop init(targetsync : object) nowait depend(inout : history)
  enqueue(object, 2);
#pragma omp interop use(object) nowait depend(inout : history)
  // Neither construct has blocked, or the first task would never end.
  raise_flag(&go);
#pragma omp task depend(inout : history)
  append_slowly(0, (void *)3);
#pragma omp interop use(object) depend(inout : history)
  CHECK(history == 123);
  enqueue(object, 4);
  CHECK(ompx_interop_add_completion_callback(object, append_now, (void *)5) == omp_irc_success);
#pragma omp interop destroy(object) nowait
#pragma omp taskwait
  CHECK(history == 12345 && !object);
}

static void preferences(void) {
  Context context = {0};
  Spec specs[] = {{omp_ifr_sycl, 0, 1}, {DAVIT_RUNTIME_NATIVE, 1, 77}};
  int code;
  omp_interop_t object = __tgt_interop_get(NULL, TARGET, -1, 2, specs, &context, NULL);
  CHECK(omp_get_interop_int(object, IN_ORDER, NULL) == 1 &&
        omp_get_interop_int(object, ATTRIBUTES, NULL) == 77);
  CHECK(!omp_get_interop_ptr(object, omp_ipr_targetsync, &code) && code == omp_irc_no_value);
  CHECK(!__tgt_interop_use60(NULL, object, &context, NULL) &&
        !__tgt_interop_release(NULL, object, &context, NULL));
  CHECK(ompx_interop_add_completion_callback(object, append_now, NULL) == omp_irc_other);
  CHECK(__tgt_interop_release(NULL, omp_interop_none, &context, NULL));
}

static omp_interop_t implicit(int device, int thread) {
  Context context = {0, IMPLICIT, thread};
  return __tgt_interop_get(NULL, TARGETSYNC, device, 0, NULL, &context, NULL);
}

static void *implicit_elsewhere(void *unused) { return implicit(0, 1000); }

static void implicit_objects(void) {
  history = 0;
  omp_interop_t object = implicit(0, 1000), theirs;
  CHECK(object && implicit(0, 1000) == object && implicit(1, 1000) != object &&
        implicit(0, 1001) != object);
  enqueue(object, 1);
  ompx_interop_add_completion_callback(object, append_now, (void *)2);
  __tgt_target_sync(NULL, 1001, NULL, NULL);
  CHECK(history != 12);
  __tgt_target_sync(NULL, 1000, NULL, NULL);
  CHECK(history == 12);
  // It is clean now, and dirty again once it has been asked for.
  ompx_interop_add_completion_callback(object, append_now, (void *)3);
  __tgt_target_sync(NULL, 1000, NULL, NULL);
  CHECK(history == 12 && implicit(0, 1000) == object);
  __tgt_target_sync(NULL, 1000, NULL, NULL);
  CHECK(history == 123);

  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, implicit_elsewhere, NULL) && !pthread_join(thread, &theirs));
  CHECK(theirs && theirs != object && !omp_get_num_interop_properties(theirs));
  CHECK(!__tgt_interop_release(NULL, object, NULL, NULL) && implicit(0, 1000) != object);
}

int main(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
  properties();
  foreign_work_is_ordered_with_tasks();
#pragma omp parallel num_threads(2)
#pragma omp single
  foreign_work_is_ordered_with_tasks();
  preferences();
  implicit_objects();
}
