// Members, attached pointers, mappers and lambdas.
#include "check.h"
#include <omp.h>

struct Vector {
  int length, *values;
};
struct Pair {
  char tag;
  Vector left, right;
};
#pragma omp declare mapper(Vector v) map(v, v.values[0 : v.length])

static void members_are_mapped_without_the_rest() {
  int data[4] = {1, 2, 3, 4};
  struct {
    int before, b, *p, after;
  } s = {1, 2, data, 3};
#pragma omp target map(s.b, s.p[0 : 4])
  s.b = s.p[3]++;
  CHECK(s.b == 4 && data[3] == 5 && s.p == data && !PRESENT(&s.b) && !PRESENT(data));
}

struct Nested {
  int before;
  struct {
    int a[4], *p, gap[40], *q, b[2];
  } in;
};
#pragma omp declare mapper(ends : Nested n) map(n.in.a[0 : 1], n.in.b[0 : 2])

static void members_of_a_member_share_an_entry() {
  int x = 3, y = 4, sum = 0;
  Nested s = {0, {{1}, &x, {}, &y, {2, 5}}};
#pragma omp target map(s.in.a[0 : 1], s.in.b[0 : 1]) map(sum)
  sum = 10 * s.in.a[0] + s.in.b[0]++;
  CHECK(sum == 12 && s.in.b[0] == 3);
#pragma omp target map(s.in.b[1 : 1], s.in.a[0 : 1]) map(sum)
  sum = 10 * s.in.a[0]++ + s.in.b[1];
  CHECK(sum == 15 && s.in.a[0] == 2);
#pragma omp target map(s.in.p[0 : 1], s.in.q[0 : 1]) map(sum)
  sum = 10 * *s.in.p + *s.in.q;
  CHECK(sum == 34);
#pragma omp target map(mapper(ends), tofrom : s) map(sum)
  sum = 10 * s.in.a[0] + s.in.b[1]++;
  CHECK(sum == 25 && s.in.b[1] == 6 && !PRESENT(&s.in.a[0]) && !PRESENT(&s.in.b[1]));
}

static void updates_go_around_an_attached_pointer() {
  int data[2] = {1, 2}, other[2];
  struct {
    int before, *p, after;
  } s = {1, data, 2};
#pragma omp target enter data map(to : s)
#pragma omp target enter data map(to : s.p[0 : 2])
  s = {10, other, 20};
#pragma omp target update to(s)
#pragma omp target map(present, alloc : s)
  s.after += s.before + s.p[1];
#if __clang_major__ < 22 // These count a reference to `s` for `s.p[0 : 2]`.
#pragma omp target exit data map(release : s)
#endif
#pragma omp target exit data map(from : s) map(delete : data)
  CHECK(s.after == 32 && s.p == other && !PRESENT(&s));
}

static void mappers_nest() {
  int a[3] = {1, 2, 3}, b[2] = {10, 20};
  Pair pairs[1] = {{'p', {3, a}, {2, b}}};
#pragma omp target enter data map(to : pairs[0].left, pairs[0].right)
#pragma omp target map(alloc : pairs[0].left, pairs[0].right)
  pairs[0].left.values[2] += pairs[0].right.values[1];
  CHECK(a[2] == 3);
#pragma omp target update from(pairs[0].left)
  CHECK(a[2] == 23 && pairs[0].left.values == a);
#pragma omp target exit data map(delete : pairs[0].left, pairs[0].right)
  CHECK(!PRESENT(a) && !PRESENT(b) && !PRESENT(&pairs[0].left));
}

template <class Body> static void offload(Body body) {
#pragma omp target
  body();
}

static void a_lambda_reaches_the_device_s_copies() {
  int total = 1, data[2] = {5, 6}, *p = data;
#pragma omp target data map(tofrom : total) map(to : data)
  {
    data[1] = -1;
    offload([&total, p] { total += p[1]; });
    CHECK(total == 1);
  }
  CHECK(total == 7);
}

int main() {
  members_are_mapped_without_the_rest();
  members_of_a_member_share_an_entry();
  updates_go_around_an_attached_pointer();
  mappers_nest();
  a_lambda_reaches_the_device_s_copies();
}
