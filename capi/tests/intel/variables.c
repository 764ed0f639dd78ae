// Every kind of variable that a descriptor can have.
#include "host.h"

enum { STATIC = 1, STACK = 8, TARGETPTR = 16, PREALLOCATED = 32, IS_POINTER = 64 };
enum { DELETE = 1 << 12, PIN = 1 << 14, DEVICE_PTR = 1 << 15 };

static int counters[4];
OFFLOAD_HOST_VARIABLE(counters);
static int twice(int x) { return 0; }
static int negate(int x) { return 1; }
OFFLOAD_FUNCTION(twice);
OFFLOAD_FUNCTION(negate);

static void *where;
#define BUMP(var, n) RUN("bump", var, S(IN, (int){n}), S(OUT, where))

static int references(const void *host) {
  return _Offload_find_associated_mic_memory(0, host, NULL, NULL, NULL, NULL, NULL);
}

static Arr_Desc line(const void *base, int64_t size, int lower, int upper, int stride) {
  return (Arr_Desc){(int64_t)base, 1, {{size, 0, lower, upper, stride}}};
}

static VarDesc of(int type, int direction, void *it) {
  return offload_describe(type, direction, it, 8, 0);
}

static void directions_and_counts(void) {
  int a[4] = {1, 2, 3, 4}, *p = a;
  BUMP(P(INOUT, p, 4), 2);
  CHECK(a[1] == 102 && a[2] == 3 && where != a && !references(a));
  CHECK(status.data_sent == 20 && status.data_received == 24 && status.device_number == 0);
  BUMP(with(P(IN, p, 4), 1, 0), 4);
  BUMP(with(P(NOCOPY, p, 4), 1, 0), 4);
  CHECK(a[3] == 4 && references(a + 3) == 2);
  // Unlike OpenMP, it copies though references are left.
  RUN(NULL, with(P(OUT, p, 4), 0, 1));
  CHECK(a[3] == 204 && references(a) == 1);
  a[0] = 7;
  BUMP(with(P(INOUT, p, 1), 0, 0), 1);
  CHECK(a[0] == 107);
  REFUSED("overlaps", NULL, with(P(IN, p, 5), 0, 0));
  RUN(NULL, with(P(NOCOPY, p, 4), 1, 0));
  RUN(NULL, flagged(with(P(NOCOPY, p, 4), 0, 1), DELETE));
  REFUSED("must be present", NULL, with(P(IN, p, 4), 0, 0));
  // One that fails leaves nothing behind.
  REFUSED("variable 1: it allocates zero bytes", NULL, with(P(IN, p, 4), 1, 0), P(IN, p, 0));
  CHECK(!references(a));
  CHECK(!RUN_ON(0, NULL, P(NOCOPY, p, 1ll << 38)) && status.result == OFFLOAD_OUT_OF_MEMORY);
}

static void alignment_alloc_and_into(void) {
  static int a[2048] __attribute__((aligned(4096))), b[2];
  int *p = a + 1, *q = b, is_static = 9;
  VarDesc it = P(IN, p, 4);
  it.align = 2048;
  BUMP(it, 0);
  CHECK((size_t)where % 2048 == 0);
  p = a + 48, it.align = 64;
  BUMP(it, 0);
  CHECK((size_t)where % 4096 == 192);
  it.align = 48;
  REFUSED("power of two", NULL, it);

  Arr_Desc part = line(&p, 4, 10, 11, 1), room = line(&p, 4, 8, 15, 1);
  void *host_base, *device_base;
  uint64_t length, skipped;
  it = with(of(c_cean_var_ptr, IN, &part), 1, 0), it.alloc = &room, p = a, a[11] = 5;
  RUN(NULL, it);
  CHECK(!references(a + 7) && !references(a + 16));
  CHECK(_Offload_find_associated_mic_memory(0, a + 9, &host_base, &length, &device_base, &skipped,
                                            &is_static));
  CHECK(host_base == a && length == 32 && skipped == 32 && !is_static && device_base != a);
  it = with(of(c_cean_var_ptr, OUT, &part), 0, 1), it.type.dst = c_data, it.into = b;
  RUN(NULL, it);
  CHECK(b[1] == 5 && !references(a + 9));
  it.alloc = &room, room.dim[0].lower = 11;
  REFUSED("does not cover", NULL, it);

  it = with(P(IN, p, 2), 1, 0), it.into = &q, a[0] = 3;
  RUN("bump_into", it);
  CHECK(references(b) && !references(a));
  RUN(NULL, with(P(OUT, q, 2), 0, 1));
  CHECK(b[0] == 103 && a[0] == 3);
  it.direction.bits = INOUT;
  REFUSED("not both", NULL, it);
}

static void sections(void) {
  int a[4][5], b[6], sum, *p = *a, *q = b;
  for (int i = 0; i < 20; i++) p[i] = i;
  // Rows 1 and 3 and columns 0, 2 and 4, in an array that counts its rows from 1.
  Arr_Desc some = {(int64_t)a, 2, {{20, 1, 2, 4, 2}, {4, 0, 0, 4, 2}}}, all = line(&q, 4, 0, 5, 1);
  RUN("sum_local", of(c_cean_var, INOUT, &some), S(OUT, sum));
  CHECK(sum == 72 && a[1][2] == -7 && a[1][1] == 6 && a[2][0] == 10 && status.data_sent == 24);

  some.base = (int64_t)&p;
  VarDesc it = with(of(c_cean_var_ptr, IN, &some), 1, 0);
  it.into = &all;
  RUN(NULL, it);
  RUN(NULL, with(P(OUT, q, 6), 0, 1));
  CHECK(!memcmp(b, (int[]){-5, -7, -9, -15, -17, -19}, sizeof b));
  all.dim[0].upper = 4;
  REFUSED("smaller", NULL, it);
}

static void strings_statics_and_functions(void) {
  char *text = "eleven long", *raw = (char *)40;
  long length;
  RUN("measure", of(c_string_ptr, IN, &text), S(OUT, length), of(c_void_ptr, INOUT, &raw));
  CHECK(length == 11 && raw == (char *)41 && status.data_sent == 20);
  text = NULL;
  RUN("measure", with(of(c_string_ptr, IN, &text), 0, 0), S(OUT, length), of(c_void_ptr, IN, &raw));
  CHECK(length == -1);

  int is_static = 0, x = 21, (*f)(int) = twice;
  RUN("bump_statics", flagged(S(NOCOPY, counters), STATIC));
  RUN("bump_statics", flagged(S(OUT, counters), STATIC));
  CHECK(counters[0] == 201 && counters[3] == 4);
  CHECK(RUN_ON(1, NULL, flagged(S(OUT, counters), STATIC)) && counters[0] == 1);
  RUN("bump_statics", flagged(S(INOUT, counters), STATIC));
  CHECK(_Offload_find_associated_mic_memory(0, counters + 1, NULL, NULL, NULL, NULL, &is_static) ==
        1);
  CHECK(counters[0] == 101 && is_static);

  RUN("call", of(c_func_ptr, INOUT, &f), S(INOUT, x));
  CHECK(x == 42 && f == negate);
  f = abs;
  REFUSED("not in the tables", "call", of(c_func_ptr, IN, &f), S(IN, x));
}

static void arrays_of_pointers(void) {
  int a[4][6] = {{0}}, b[4][6] = {{0}}, *rows[] = {a[0], a[1], a[2], a[3]}, **array = rows;
  int *others[] = {b[0], b[1], b[2], b[3]};
  short counts[] = {2, 3}, aligns[] = {0, 1024};
  char keeps[] = {1, 0}, frees[] = {0, 1};
  Arr_Desc odd = line(rows, 8, 1, 3, 2), lengths = line(counts, 2, 0, 1, 1),
           free_if = line(frees, 1, 0, 1, 1);
  Arr_Desc align = line(aligns, 2, 0, 1, 1), alloc_if = line(keeps, 1, 0, 1, 1),
           into = line(others, 8, 0, 1, 1);
  VarDesc3 each = {.ptr_array = &odd,
                   .free_if_array = &free_if,
                   .extent_start = (void *)1,
                   .extent_elements = &lengths};
  each.array_fields = c_data_ptr | 1 << flag_free_if_is_array | 1 << flag_extent_start_is_scalar |
                      1 << flag_extent_elements_is_array;
  VarDesc it = offload_describe(c_data_ptr_array, INOUT, &each, 4, 0);
  RUN("bump_rows", it);
  CHECK(a[1][2] == 100 && a[3][2] == 300 && a[2][2] == 0 && status.data_sent == 20);
  CHECK(references(a[1]) == 1 && !references(a[3]));

  // Into other rows, at another place, with only that allocated.
  each.into_start = each.alloc_start = (void *)3,
  each.into_elements = each.alloc_elements = &lengths;
  each.align_array = &align, each.array_fields &= ~(1 << flag_free_if_is_array);
  each.array_fields |= 1 << flag_into_start_is_scalar | 1 << flag_into_elements_is_array |
                       1 << flag_align_is_array | 1 << flag_alloc_start_is_scalar |
                       1 << flag_alloc_elements_is_array;
  it.into = &into, it.direction.bits = IN;
  RUN(NULL, with(it, 1, 0));
  int *tail = b[1] + 3;
  BUMP(with(P(OUT, tail, 3), 0, 0), 0);
  CHECK(b[1][4] == 300 && (size_t)where % 1024 == 0 && !references(b[1] + 2));
  each.alloc_if_array = &alloc_if, each.array_fields |= 1 << flag_alloc_if_is_array;
  RUN(NULL, it);
  CHECK(references(b[0] + 3) == 1 && !references(tail));
  RUN(NULL, with(P(NOCOPY, (int *){b[0] + 3}, 1), 0, 1));

  odd.base = (int64_t)&array, odd.dim[0].upper = 1;
  each = (VarDesc3){.ptr_array = &odd, .array_fields = c_data_ptr};
  RUN(NULL,
      flagged(with(offload_describe(c_data_ptr_array, NOCOPY, &each, 4, 1), 0, 1), IS_POINTER));
  CHECK(!references(a[1]));

  char *words[] = {"offload", "kernel"}, both[2];
  Arr_Desc two = line(words, 8, 0, 1, 1);
  VarDesc3 strings = {.ptr_array = &two, .array_fields = c_string_ptr};
  RUN("initials", of(c_extended_type, IN, &(VarDescExtendedType){c_string_ptr_array, &strings}),
      S(OUT, both));
  CHECK(!memcmp(both, "ok", 2));
  int **member = &rows[2];
  RUN("bump_member", offload_describe(c_extended_type, INOUT,
                                      &(VarDescExtendedType){c_data_ptr_ptr, &member}, 4, 2));
  CHECK(a[2][1] == 100);
}

// Returns the frame's second int, after the entry has added to it.
static int in_frame(int function, size_t frame) {
  int value = -1;
  VarDesc vars[] = {flagged(offload_describe(c_data_ptr, NOCOPY, NULL, 0, 8), STACK),
                    flagged(S(OUT, value), STACK)};
  vars[1].offset = 4;
  CHECK(__offload_offload2(ACQUIRE(0), "bump_stack", 0, 2, vars, NULL, 0, NULL, NULL, function,
                           (void *)frame));
  return value;
}

static void stack_data(void) {
  int outer = __offload_offload_call_count(), inner = __offload_offload_call_count();
  CHECK(in_frame(outer, 9000) == 100 && in_frame(outer, 9000) == 200);
  CHECK(in_frame(inner, 8000) == 100 && in_frame(inner, 8000) == 200);
  CHECK(in_frame(outer, 9000) == 300 && in_frame(inner, 8000) == 100);
  CHECK(in_frame(inner, 9000) == 100 && in_frame(outer, 9000) == 100);
}

static void memory_of_the_device_alone(void) {
  int *only = NULL, a[2] = {1, 2}, *p = a;
  RUN(NULL, flagged(with(P(NOCOPY, only, 2), 1, 0), TARGETPTR));
  VarDesc in = flagged(with(P(IN, p, 2), 0, 0), TARGETPTR),
          out = flagged(with(P(OUT, only, 2), 0, 1), TARGETPTR);
  in.into = &only, out.into = &p;
  RUN(NULL, in);
  BUMP(flagged(with(P(NOCOPY, only, 0), 0, 0), DEVICE_PTR), 2);
  RUN(NULL, out);
  CHECK(a[1] == 102 && where == only && !references(a));
  REFUSED("double free", NULL, out);

  RUN("own_memory", flagged(with(P(NOCOPY, only, 2), 1, 0), TARGETPTR | PREALLOCATED));
  RUN(NULL, flagged(out, TARGETPTR | PREALLOCATED));
  CHECK(a[0] == 5 && a[1] == 6);

  RUN(NULL, flagged(with(P(NOCOPY, p, 2), 1, 0), PIN));
  RUN(NULL, flagged(with(P(NOCOPY, p, 2), 0, 1), PIN));
  REFUSED("not pinned", NULL, flagged(with(P(NOCOPY, p, 2), 0, 1), PIN));
}

static void impossible_descriptors(void) {
  int x = 0, *p = &x, *none = NULL;
  REFUSED("Intel Fortran", NULL, of(6, IN, &x));
  REFUSED("no type 0", NULL, of(0, IN, &x));
  REFUSED("address is null", NULL, of(c_data, IN, NULL));
  REFUSED("pointer is null", NULL, P(IN, none, 1));
  REFUSED("size is impossible", NULL, P(IN, p, -1));
  REFUSED("size is impossible", NULL, P(IN, p, INT64_MAX / 2));
  REFUSED("rank", NULL, of(c_cean_var, IN, &(Arr_Desc){(int64_t)&x, 1000}));
  REFUSED("not positive", NULL, of(c_cean_var, IN, &(Arr_Desc){(int64_t)&x, 1, {{4, 0, 0, 0, 0}}}));
  REFUSED("overlaps itself", NULL,
          of(c_cean_var, IN, &(Arr_Desc){(int64_t)&x, 2, {{1, 0, 0, 999, 1}, {1, 0, 0, 999, 1}}}));
  REFUSED("no entry named 'absent'", "absent", S(IN, x));
  REFUSED("disagree about variable 0", "look", of(c_void_ptr, IN, &p));
  REFUSED("did not call __offload_target_leave", "exported", S(OUT, x));
  CHECK(!__offload_offload1(ACQUIRE(0), "", 1, -1, NULL, NULL, 0, NULL, NULL));
}

int main(int argc, char **argv) {
  CHECK(__offload_register_image(image_of(argv[1])));
  directions_and_counts();
  alignment_alloc_and_into();
  sections();
  strings_statics_and_functions();
  arrays_of_pointers();
  stack_data();
  memory_of_the_device_alone();
  impossible_descriptors();
}
