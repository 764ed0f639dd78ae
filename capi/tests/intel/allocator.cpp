// The allocator, from C++98 on.
#include <list>
#include <offload_descriptor.h>
#include <vector>

#include "check.h"
#include <davit.h>

typedef __offload::shared_allocator<long> Longs;

static bool is_refused(size_t count) {
  try {
    Longs().allocate(count);
  } catch (const std::bad_alloc &) {
    return true;
  }
  return false;
}

int main() {
  std::vector<long, Longs> values(1000, 7);
  std::list<long, __offload::shared_allocator<void>::rebind<long>::other> list(values.begin(),
                                                                               values.end());
  Longs::value_type seen = 0;
  // Only memory of the device's own can be read as its.
  CHECK(!davit_copy(DAVIT_HOST, &seen, 0, Longs().address(list.back()), sizeof seen, NULL) &&
        seen == 7);
  CHECK(Longs() == __offload::shared_allocator<char>(Longs()) && !(Longs() != Longs()));
  CHECK(is_refused(Longs().max_size()) && is_refused(Longs().max_size() + 2));
}
