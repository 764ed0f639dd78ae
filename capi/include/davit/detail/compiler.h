// The calls that clang emits for <<<>>> and to register a file's kernels. It finds these by their
// symbols, which are local to the file. The launch call itself is part of the API.
#pragma once

#define DAVIT_EMITTED(result, name, parameters)                                                    \
  static __attribute__((used)) result name parameters __asm__(#name);                              \
  static result name parameters

// Relocatable files all register the images that linking them has made, and none knows that it is
// the last.
#ifdef __CUDACC_RDC__
extern "C" __attribute__((visibility("hidden"))) char __davit_linked_kernels[];
#define DAVIT_IMAGES(own) __davit_linked_kernels
#define DAVIT_FINISH(file)
#else
#define DAVIT_IMAGES(own) own
#define DAVIT_FINISH(file) __davit_finish_file(file)
#endif

#define DAVIT_EMITTED_CALLS(prefix)                                                                \
  static inline int prefix##PushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0,        \
                                                  struct CUstream_st *stream = 0) {                \
    return __davit_push_configuration(grid, block, shared, __davit_stream(stream));                \
  }                                                                                                \
  DAVIT_EMITTED(int, prefix##PopCallConfiguration,                                                 \
                (dim3 * grid, dim3 * block, size_t *shared, struct CUstream_st **stream)) {        \
    return __davit_pop_configuration(grid, block, shared, stream);                                 \
  }                                                                                                \
  DAVIT_EMITTED(void *, prefix##RegisterFatBinary, (void *wrapper)) {                              \
    return __davit_register_file(DAVIT_IMAGES(wrapper));                                           \
  }                                                                                                \
  DAVIT_EMITTED(                                                                                   \
      int, prefix##RegisterFunction,                                                               \
      (void *file, void *key, char *name, char *, int, void *, void *, void *, void *, void *)) {  \
    return __davit_register_symbol(file, key, name, 0), 0;                                         \
  }                                                                                                \
  DAVIT_EMITTED(void, prefix##RegisterVar,                                                         \
                (void *file, void *host, char *name, char *, int, size_t size, int, int)) {        \
    __davit_register_symbol(file, host, name, size);                                               \
  }                                                                                                \
  DAVIT_EMITTED(void, prefix##RegisterFatBinaryEnd, (void *file)) { DAVIT_FINISH(file); }          \
  DAVIT_EMITTED(void, prefix##UnregisterFatBinary, (void *file)) { __davit_unregister_file(file); }

#ifdef __HIP__
DAVIT_EMITTED_CALLS(__hip)
DAVIT_EMITTED(int, hipLaunchKernel_spt,
              (const void *key, dim3 grid, dim3 block, void **args, size_t shared,
               struct CUstream_st *stream)) {
  return __davit_launch(key, grid, block, args, shared, stream);
}
#else
DAVIT_EMITTED_CALLS(__cuda)
#endif
