// The conformance suite's kernels, for every kind of device. One thread runs each.
#ifdef __NVPTX__
#define KERNEL __attribute__((nvptx_kernel)) void
#else
#define KERNEL void
#endif

long counter = 40;

KERNEL count(void) { counter++; }

KERNEL append(long *log, long digit) { *log = *log * 10 + digit; }

KERNEL follow(int **pointer) { (*pointer)[1]++; }

KERNEL mix(double *sum, char a, float b, long c, double d, int e) { *sum = a + b + c + d + e; }
