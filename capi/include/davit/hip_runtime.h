// Davit keeps all of its HIP in one header.
#include "hip/hip_runtime.h"
