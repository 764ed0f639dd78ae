// The image has __llvm_rpc_client, as any image does that uses LLVM's libc for GPUs.
#include <stdio.h>
unsigned long long __llvm_omp_host_call(void *, void *, size_t);
#pragma omp declare target enter(__llvm_omp_host_call)
#pragma omp begin declare variant match(device = {kind(cpu)})
unsigned long long __llvm_omp_host_call(void *f, void *d, size_t n) { return 7; }
#pragma omp end declare variant
static unsigned long long seven(void *unused) { return 7; }
int main(void) {
  void *f = seven;
  unsigned long long got = 0;
#pragma omp target map(from : got) is_device_ptr(f)
  got = __llvm_omp_host_call(f, &got, 8);
  return 0;
}
