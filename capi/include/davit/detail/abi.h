// The calls into libdavit that are behind the API. Built programs depend on them, so they stay as
// they are; sources should not name them. An int result is a cudaError_t.
#pragma once
#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;
struct CUevent_st;

// One axis along which a row repeats.
struct __davit_repeat {
  size_t count, to_pitch, from_pitch;
};

int __davit_fail(int error);
int __davit_last_error(int clears);

int __davit_device_count(int *count);
int __davit_get_device(int *device);
int __davit_set_device(int device);
int __davit_set_device_flags(unsigned flags);
int __davit_attribute(int *value, unsigned which, int device);
int __davit_identity(char name[256], size_t *memory, int device);
int __davit_memory_info(size_t *free_bytes, size_t *total);
int __davit_synchronize(void);
int __davit_reset(void);
int __davit_can_access_peer(int *can, int device, int peer);
int __davit_access_peer(int peer, int enables);
int __davit_get_limit(size_t *bytes, unsigned which);
int __davit_set_limit(unsigned which, size_t bytes);

int __davit_allocate(void **memory, size_t size, size_t memory_type);
int __davit_free(void *memory, int is_host);
int __davit_allocate_async(void **memory, size_t size, struct CUstream_st *);
int __davit_free_later(void *memory, struct CUstream_st *);
int __davit_prefetch(const void *memory, size_t size, int device, struct CUstream_st *);
int __davit_host_register(void *host, size_t size);
int __davit_host_unregister(void *host);
int __davit_pointer(const void *pointer, unsigned *memory_type, int *device, void **address);
int __davit_symbol(void **address, size_t *size, const void *symbol);
int __davit_copy(void *to, const void *from, size_t width, const struct __davit_repeat *,
                 size_t rank, unsigned kind, struct CUstream_st *, int waits);
int __davit_fill(void *to, int byte, size_t width, const struct __davit_repeat *, size_t rank,
                 struct CUstream_st *, int waits);

int __davit_stream_create(struct CUstream_st **, unsigned flags);
int __davit_stream_destroy(struct CUstream_st *);
int __davit_stream_flags(struct CUstream_st *, unsigned *flags);
int __davit_stream_synchronize(struct CUstream_st *);
int __davit_stream_query(struct CUstream_st *);
int __davit_stream_wait(struct CUstream_st *, struct CUevent_st *);
int __davit_stream_call(struct CUstream_st *, void (*function)(void *), void *data);
// The callback is a cudaStreamCallback_t.
int __davit_stream_callback(struct CUstream_st *, struct CUstream_st *named, void (*callback)(void),
                            void *data);

int __davit_event_create(struct CUevent_st **, unsigned flags);
int __davit_event_destroy(struct CUevent_st *);
int __davit_event_record(struct CUevent_st *, struct CUstream_st *);
int __davit_event_query(struct CUevent_st *);
int __davit_event_synchronize(struct CUevent_st *);
int __davit_event_elapsed(float *milliseconds, struct CUevent_st *start, struct CUevent_st *end);

int __davit_push_configuration(dim3 grid, dim3 block, size_t shared, struct CUstream_st *);
int __davit_pop_configuration(dim3 *grid, dim3 *block, size_t *shared, struct CUstream_st **);
int __davit_launch(const void *key, dim3 grid, dim3 block, void **args, size_t shared,
                   struct CUstream_st *);
int __davit_kernel_limits(int *threads, int *shared, const void *key);
int __davit_kernel_grant(const void *key, unsigned shared);

void *__davit_register_file(void *wrapper);
// A kernel's size is 0.
void __davit_register_symbol(void *file, const void *host, const char *name, size_t size);
void __davit_finish_file(void *file);
void __davit_unregister_file(void *file);

#ifdef __cplusplus
}
#endif
