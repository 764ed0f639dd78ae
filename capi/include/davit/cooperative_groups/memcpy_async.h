// Copies that a group makes together. They are complete when the group has waited.
#pragma once
#include "../cooperative_groups.h"

#ifdef DAVIT_HAS_KERNELS
namespace cooperative_groups {

template <class Group, class T, class Size>
DAVIT_DEVICE void memcpy_async(const Group &group, T *to, const T *from, const Size &bytes) {
  for (size_t i = group.thread_rank(); i < (size_t)bytes; i += group.size())
    ((char *)to)[i] = ((const char *)from)[i];
}
template <class Group> DAVIT_DEVICE void wait(const Group &group) { group.sync(); }

} // namespace cooperative_groups
#endif
