// Groups of threads are the same in HIP and CUDA.
#include "../cooperative_groups.h"
