// Intel's offload API on Davit, for C and C++. offload_descriptor.h has the calls that make an
// offload. A call that fails says why on stderr.
#ifndef OFFLOAD_H_INCLUDED
#define OFFLOAD_H_INCLUDED

#include <omp.h>
#include <stddef.h>
#include <stdint.h>

// Device code is built apart, so there is nothing to mark.
#define TARGET_ATTRIBUTE

#ifdef __cplusplus
extern "C" {
#endif

typedef enum TARGET_TYPE { TARGET_NONE, TARGET_HOST, TARGET_MIC } TARGET_TYPE;
#define DEFAULT_TARGET_TYPE TARGET_MIC
#define DEFAULT_TARGET_NUMBER 0

typedef enum {
  OFFLOAD_SUCCESS,
  OFFLOAD_DISABLED,
  OFFLOAD_UNAVAILABLE,
  OFFLOAD_OUT_OF_MEMORY,
  OFFLOAD_PROCESS_DIED,
  OFFLOAD_ERROR
} _Offload_result;

typedef struct {
  _Offload_result result;
  int device_number;
  size_t data_sent, data_received;
} _Offload_status;

#define OFFLOAD_STATUS_INIT(status) ((status).result = OFFLOAD_DISABLED)
#define OFFLOAD_STATUS_INITIALIZER {OFFLOAD_DISABLED, -1, 0, 0}

// Device numbers wrap around the count.
int _Offload_number_of_devices(void);
// These are -1 on the host. On a device they are its place in OFFLOAD_DEVICES, and its own number.
int _Offload_get_device_number(void);
int _Offload_get_physical_device_number(void);

// An ordered queue, whose entries run on the device's least used cores. 0 is a failure.
typedef int64_t _Offload_stream;
_Offload_stream _Offload_stream_create(int device, int number_of_cpus);
// Pending work still runs. These return 1, or 0 for a failure.
int _Offload_stream_destroy(int device, _Offload_stream stream);
int _Offload_stream_delete(_Offload_stream stream);
// These poll: 1 if the work is over, 0 if not, and -1 for what does not exist. The stream 0 stands
// for all, and so does the device -1.
int _Offload_stream_completed(int device, _Offload_stream stream);
int _Offload_device_streams_completed(int device);
int _Offload_stream_is_empty(_Offload_stream stream);
int _Offload_signaled(int device, void *signal);

// 0 pauses OFFLOAD_REPORT, and 1 resumes it.
void _Offload_report(int resumes);

// Returns the reference count of the mapping that holds `cpu_addr`, or 0. The mapping has
// `buf_length` bytes, which start `mic_buf_start_offset` bytes after the two bases.
int _Offload_find_associated_mic_memory(int device, const void *cpu_addr, void **cpu_base_addr,
                                        uint64_t *buf_length, void **mic_addr,
                                        uint64_t *mic_buf_start_offset, int *is_static);

// Memory with one address on the host and on every device.
void *_Offload_shared_malloc(size_t size);
void _Offload_shared_free(void *memory);
void *_Offload_shared_aligned_malloc(size_t size, size_t align);
void _Offload_shared_aligned_free(void *memory);

// A device's OpenMP settings, which all its later kernels have. A failure ends the program.
void omp_set_num_threads_target(TARGET_TYPE, int device, int threads);
int omp_get_max_threads_target(TARGET_TYPE, int device);
int omp_get_num_procs_target(TARGET_TYPE, int device);
void omp_set_dynamic_target(TARGET_TYPE, int device, int dynamic);
int omp_get_dynamic_target(TARGET_TYPE, int device);
void omp_set_nested_target(TARGET_TYPE, int device, int nested);
int omp_get_nested_target(TARGET_TYPE, int device);
void omp_set_schedule_target(TARGET_TYPE, int device, omp_sched_t kind, int chunk);
void omp_get_schedule_target(TARGET_TYPE, int device, omp_sched_t *kind, int *chunk);

// Locks among the host's threads. Only these routines can use them.
typedef struct {
  omp_lock_t lock;
} omp_lock_target_t;
void omp_init_lock_target(TARGET_TYPE, int device, omp_lock_target_t *);
void omp_destroy_lock_target(TARGET_TYPE, int device, omp_lock_target_t *);
void omp_set_lock_target(TARGET_TYPE, int device, omp_lock_target_t *);
void omp_unset_lock_target(TARGET_TYPE, int device, omp_lock_target_t *);
int omp_test_lock_target(TARGET_TYPE, int device, omp_lock_target_t *);

typedef struct {
  omp_nest_lock_t lock;
} omp_nest_lock_target_t;
void omp_init_nest_lock_target(TARGET_TYPE, int device, omp_nest_lock_target_t *);
void omp_destroy_nest_lock_target(TARGET_TYPE, int device, omp_nest_lock_target_t *);
void omp_set_nest_lock_target(TARGET_TYPE, int device, omp_nest_lock_target_t *);
void omp_unset_nest_lock_target(TARGET_TYPE, int device, omp_nest_lock_target_t *);
int omp_test_nest_lock_target(TARGET_TYPE, int device, omp_nest_lock_target_t *);

#ifdef __cplusplus
}

#include <new>

namespace __offload {

template <class T> class shared_allocator;

template <> class shared_allocator<void> {
public:
  typedef void value_type;
  typedef void *pointer;
  typedef const void *const_pointer;
  template <class U> struct rebind {
    typedef shared_allocator<U> other;
  };
};

// An allocator over _Offload_shared_malloc.
template <class T> class shared_allocator {
public:
  typedef T value_type;
  typedef T *pointer;
  typedef const T *const_pointer;
  typedef T &reference;
  typedef const T &const_reference;
  typedef size_t size_type;
  typedef ptrdiff_t difference_type;
  template <class U> struct rebind {
    typedef shared_allocator<U> other;
  };

  shared_allocator() throw() {}
  template <class U> shared_allocator(const shared_allocator<U> &) throw() {}

  pointer address(reference value) const { return __builtin_addressof(value); }
  const_pointer address(const_reference value) const { return __builtin_addressof(value); }
  size_type max_size() const throw() { return size_type(-1) / sizeof(T); }

  pointer allocate(size_type count, const void * = 0) {
    void *memory =
        count > max_size() ? 0 : _Offload_shared_aligned_malloc(count * sizeof(T), __alignof__(T));
    if (!memory) throw std::bad_alloc();
    return static_cast<pointer>(memory);
  }
  void deallocate(pointer memory, size_type) { _Offload_shared_aligned_free(memory); }

  void construct(pointer place, const T &value) { ::new (static_cast<void *>(place)) T(value); }
#if __cplusplus >= 201103L
  void construct(pointer place, T &&value) {
    ::new (static_cast<void *>(place)) T(static_cast<T &&>(value));
  }
#endif
  void destroy(pointer place) { place->~T(); }
};

template <class T, class U>
bool operator==(const shared_allocator<T> &, const shared_allocator<U> &) throw() {
  return true;
}
template <class T, class U>
bool operator!=(const shared_allocator<T> &, const shared_allocator<U> &) throw() {
  return false;
}

} // namespace __offload
#endif
#endif
