// hipCUB, which is NVIDIA's CUB under another name.
#pragma once
#include <cub/cub.cuh>

namespace hipcub {
using namespace cub;

// CUB 3 has dropped these.
#if CUB_VERSION >= 300000
using Sum = ::cuda::std::plus<>;
using Max = ::cuda::maximum<>;
using Min = ::cuda::minimum<>;
using Equality = ::cuda::std::equal_to<>;
#endif
} // namespace hipcub
