// Davit keeps all of its CUDA in one header.
#include "cuda_runtime.h"
