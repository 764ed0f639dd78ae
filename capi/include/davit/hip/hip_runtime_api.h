// Davit keeps all of its HIP in one header.
#include "hip_runtime.h"
