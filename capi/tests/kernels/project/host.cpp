// The host's compiler finds the toolkit's headers.
#include <cuda_runtime.h>

int wait_for_device() { return cudaDeviceSynchronize(); }
