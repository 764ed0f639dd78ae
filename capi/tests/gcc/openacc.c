// OpenACC, on two devices with memory of their own.
#include "check.h"
#include <acc_prof.h>

float scale = 2;
#pragma acc declare create(scale)

static void the_two_counts_are_apart(void) {
  int a[4] = {1, 2, 3, 4};
#pragma acc data copy(a)
  {
    acc_copyin(a, sizeof a);
#pragma acc parallel present(a)
    a[0] = 9;
#pragma acc exit data copyout(a) finalize
    CHECK(a[0] == 1 && acc_is_present(a, sizeof a) && !acc_is_present(a, sizeof a + 1));
  }
  CHECK(a[0] == 9 && !acc_is_present(a, sizeof a));
}

static void each_member_is_counted(void) {
  int x[2] = {1, 2}, y[2] = {3, 4};
  struct { int *x, *y, sum, product; } s = {x, y};
#pragma acc enter data copyin(s)
#pragma acc enter data copyin(s.x[0 : 2], s.y[0 : 2])
#pragma acc parallel present(s)
  s.sum = s.x[1] + s.y[1], s.y[0] = 7;
#pragma acc exit data delete(s.x[0 : 2])
#pragma acc exit data copyout(s.y[0 : 2])
#pragma acc exit data copyout(s)
  CHECK(s.sum == 6 && y[0] == 7 && s.y == y && !acc_is_present(&s, 1));

#pragma acc enter data copyin(s.sum, s.product)
#pragma acc parallel present(s.sum, s.product)
  s.sum = 20, s.product = 30;
#pragma acc exit data copyout(s.sum)
#pragma acc exit data copyout(s.product)
  CHECK(s.sum == 20 && s.product == 30 && !acc_is_present(&s.sum, 1));
}

static void queues_keep_their_order(void) {
  enum { N = 200000 };
  static float a[N], b[N];
  scale = 3;
  acc_update_device(&scale, sizeof scale);
#pragma acc data copyin(a) create(b)
  {
    for (int step = 1; step <= 4; step++) {
      float own[2] = {step, 0};
#pragma acc parallel loop present(a) firstprivate(own) async(70000)
      for (int i = 0; i < N; i++) a[i] = a[i] * scale + own[0];
    }
    // More queues than there are registers for arguments.
#pragma acc wait(1, 3, 4, 5, 6, 70000) async(2)
#pragma acc parallel loop present(a, b) async(2)
    for (int i = 0; i < N; i++) b[i] = a[i] + 1;
#pragma acc update self(b) async(2)
#pragma acc wait
    CHECK(acc_async_test_all() && a[N - 1] == 0 && b[N - 1] == 59);
  }
}

static void the_program_has_device_addresses(void) {
  int a[2] = {1, 2}, *block = acc_malloc(sizeof a), *used = NULL;
  acc_memcpy_to_device(block, a, sizeof a);
#pragma acc serial deviceptr(block)
  block[1] += 5;
  acc_map_data(a, block, sizeof a);
#pragma acc host_data use_device(a)
  used = a;
  CHECK(used == block && acc_deviceptr(a + 1) == block + 1 && acc_hostptr(block + 1) == a + 1);
  acc_update_self(a, sizeof a);
  acc_unmap_data(a), acc_free(block);
  CHECK(a[1] == 7);
}

static int *unlisted;
static void triple_unlisted(int *same) {
#pragma acc parallel
  unlisted[0] *= 3, same[1] *= 3;
}

static void a_pointer_with_no_clause_is_translated(void) {
  int a[2] = {1, 2};
  unlisted = a;
#pragma acc data copy(a)
  triple_unlisted(a);
  CHECK(a[0] == 3 && a[1] == 6 && unlisted == a);
}

static void each_device_has_its_own_data(void) {
  int x = 1;
  CHECK(acc_get_num_devices(acc_device_nvidia) == 2 && acc_get_device_type() != acc_device_host);
  acc_create(&x, sizeof x);
  acc_set_device_num(1, acc_device_default);
  CHECK(!acc_is_present(&x, sizeof x) && acc_get_device_num(acc_device_default) == 1);
  acc_set_device_type(acc_device_host);
#pragma acc parallel copyin(x)
  x = 2;
  acc_set_device_num(0, acc_device_not_host);
  acc_delete(&x, sizeof x);
  CHECK(x == 2 && !acc_is_present(&x, sizeof x));
}

static int events;
static void note(acc_prof_info *common, acc_event_info *particular, acc_api_info *api) {
  CHECK(common->async == 3 && common->valid_bytes == sizeof *common && api->valid_bytes == sizeof *api);
  events = events * 100 + particular->event_type;
}

static void a_tool_hears_of_a_region(void) {
  acc_prof_register(acc_ev_compute_construct_start, note, acc_reg);
  acc_prof_register(acc_ev_compute_construct_end, note, acc_reg);
#pragma acc serial async(3)
  scale++;
  acc_wait(3);
  CHECK(events == 100 * acc_ev_compute_construct_start + acc_ev_compute_construct_end);
}

int main(void) {
  the_two_counts_are_apart();
  each_member_is_counted();
  queues_keep_their_order();
  the_program_has_device_addresses();
  a_pointer_with_no_clause_is_translated();
  each_device_has_its_own_data();
  a_tool_hears_of_a_region();
}
