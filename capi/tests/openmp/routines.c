// The device memory routines, and device UIDs.
#include "check.h"
#include <omp.h>
#include <string.h>

enum { HOST = -1 };

static void copies_go_between_any_two_devices(void) {
  char text[] = "abcdefgh", back[9] = "";
  char *a = omp_target_alloc(9, 0), *b = omp_target_alloc(9, 1), *h = omp_target_alloc(9, HOST);
  CHECK(a && b && h && !omp_target_alloc(0, 0));
  CHECK(!omp_target_memcpy(a, text, 9, 0, 0, 0, HOST) && omp_target_memset(a, 'z', 3, 0) == a);
  CHECK(!omp_target_memcpy(b, a, 7, 1, 2, 1, 0) && !omp_target_memcpy(h, b, 7, 0, 1, HOST, 1));
  CHECK(!omp_target_memcpy(back, h, 7, 0, 0, omp_get_initial_device(), HOST));
  CHECK(!strcmp(back, "zdefgh"));
  omp_target_free(a, 0), omp_target_free(b, 1), omp_target_free(h, HOST), omp_target_free(0, 0);
}

static void rectangles_may_have_any_rank(void) {
  short from[3][4][5][6], to[2][2][3][4] = {0};
  for (int i = 0; i < 360; i++) ((short *)from)[i] = i;
  size_t volume[] = {2, 2, 2, 3}, at[] = {1, 2, 3, 1}, into[] = {0, 0, 1, 1};
  size_t large[] = {3, 4, 5, 6}, small[] = {2, 2, 3, 4};
  void *there = omp_target_alloc(sizeof to, 2);
  omp_target_memset(there, 0, sizeof to, 2);
  CHECK(omp_target_memcpy_rect(0, 0, 0, 0, 0, 0, 0, 0, 0, 2, HOST) >= 4);
  CHECK(!omp_target_memcpy_rect(there, from, 2, 4, volume, into, at, small, large, 2, HOST));
  CHECK(!omp_target_memcpy(to, there, sizeof to, 0, 0, HOST, 2));
  for (int i = 0; i < 48; i++) {
    int w = i / 24, z = i / 12 % 2, y = i / 4 % 3, x = i % 4;
    CHECK(to[w][z][y][x] == (y && x ? from[w + 1][z + 2][y + 2][x] : 0));
  }
  omp_target_free(there, 2);
}

static void asynchronous_routines_obey_dependences(void) {
  int values[64] = {0}, *there = omp_target_alloc(sizeof values, 0);
  size_t half[] = {32}, start[] = {0}, all[] = {64};
  omp_depend_t order;
#pragma omp depobj(order) depend(inout : there)
  CHECK(omp_target_memset_async(there, 1, sizeof values, 0, 1, &order) == there);
#pragma omp target nowait is_device_ptr(there) depend(inout : there) device(0)
  there[5]++;
  CHECK(!omp_target_memcpy_rect_async(there, there + 32, 4, 1, half, half, start, all, half, 0, 0,
                                      1, &order));
  CHECK(!omp_target_memcpy_async(values, there, sizeof values, 0, 0, HOST, 0, 1, &order));
#pragma omp taskwait
  CHECK(values[5] == 0x01010102 && values[63] == 0x01010101);
  omp_target_free(there, 0);
}

static void an_association_outlasts_every_count(void) {
  int a[4] = {0}, *there = omp_target_alloc(8 * sizeof *a, 0);
  CHECK(!omp_target_associate_ptr(a, there, sizeof a, 2 * sizeof *a, 0));
  CHECK(!omp_target_associate_ptr(a, there, sizeof a, 2 * sizeof *a, 0));
#pragma omp target map(tofrom : a) device(0)
  a[1] = 8;
#pragma omp target exit data map(delete : a) device(0)
  CHECK(a[1] == 0 && omp_get_mapped_ptr(a + 1, 0) == there + 3 && !omp_get_mapped_ptr(a, 1));
#pragma omp target update from(a[1 : 1]) device(0)
  CHECK(a[1] == 8 && !omp_target_disassociate_ptr(a, 0) && !omp_target_is_present(a, 0));
  CHECK(omp_target_is_present(a, HOST));
  // The tests name devices only to ask for isolated ones.
  CHECK(omp_target_is_accessible(a, sizeof a, 0) == !getenv("DAVIT_DEVICES"));
  omp_target_free(there, 0);
}

const char *omp_get_uid_from_device(int);
int omp_get_device_from_uid(const char *);

static void uids_round_trip(void) {
  for (int d = 0; d <= omp_get_num_devices(); d++)
    CHECK(omp_get_device_from_uid(omp_get_uid_from_device(d)) == d);
  CHECK(omp_get_device_from_uid("no such device") == -2);
}

int main(void) {
  copies_go_between_any_two_devices();
  rectangles_may_have_any_rank();
  asynchronous_routines_obey_dependences();
  an_association_outlasts_every_count();
  uids_round_trip();
}
