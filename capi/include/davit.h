// Davit's native API, for C99 and C++. Build with `pkg-config --cflags --libs davit`.
//
// - Every call returns a status. A failure leaves a message for `davit_last_error`.
// - Null pointers, ranges that wrap and bad handles are errors. Any other pointer must be valid.
// - A call with a `queue` submits its work there and returns, or with NULL does it at once,
//   in no order with any queue. Its arguments are copied, but the memory that the work uses has
//   to stay valid until it is done. What fails later is reported by `davit_queue_synchronize`.
// - A struct that starts with `struct_size` may gain fields in a later release. Zero it, and set
//   that field.
// - "Does not block" means that the call waits for no copy, kernel or queue.
//
// Generated from capi/src/native by `make header`.

#ifndef DAVIT_H
#define DAVIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The device number that stands for the host, in copies and fills.
#define DAVIT_HOST -1

// The most arguments that a launch can have.
#define DAVIT_MAX_ARGS 4096

// This API as a foreign runtime, which every device supports. Other ids are OpenMP's `omp_ifr_` values.
#define DAVIT_RUNTIME_NATIVE 100

// The object has a queue: OpenMP's `targetsync`.
#define DAVIT_INTEROP_QUEUE 1

// That queue must run in order.
#define DAVIT_INTEROP_IN_ORDER 2

// The most axes that a strided copy can have.
#define DAVIT_MAX_RANK 64

typedef struct davit_event_s davit_event_s;

typedef struct davit_image_s davit_image_s;

typedef struct davit_interop_s davit_interop_s;

typedef struct davit_kernel_s davit_kernel_s;

typedef struct davit_queue_s davit_queue_s;

// What every call returns. Later releases may add values.
typedef int32_t davit_status;

// The facts about a device. The texts are terminated.
typedef struct davit_properties {
  // Set this to `sizeof(davit_properties)`.
  size_t struct_size;
  // The kind, as `DAVIT_DEVICES` spells it.
  char kind[16];
  // A name for people.
  char name[256];
  // A name that no other device of the process has.
  char uid[64];
  // Bytes of device memory.
  uint64_t memory;
  // Cores, or multiprocessors.
  uint64_t compute_units;
  // 1 if the device and the host can use each other's addresses.
  uint64_t shares_host_memory;
} davit_properties;

// A device's state, and its totals since the process began, through every interface.
typedef struct davit_statistics {
  // Set this to `sizeof(davit_statistics)`.
  size_t struct_size;
  // Entries in the mapping table.
  uint64_t mappings;
  // Host bytes that they cover.
  uint64_t mapped_bytes;
  // Bytes taken from the device, whether in use or cached.
  uint64_t reserved_bytes;
  // Bytes copied to the device.
  uint64_t bytes_in;
  // Bytes copied from it.
  uint64_t bytes_out;
  // Kernels started.
  uint64_t launches;
} davit_statistics;

// Stands for the work that a queue held when the event was last recorded on it; for none, before
// that. It belongs to no device. Recording it again, or destroying it, does not affect the waits
// that have begun.
typedef struct davit_event_s *davit_event;

// Runs commands in order, and beside those of other queues. After one fails, the rest are skipped
// until `davit_queue_synchronize` reports it.
typedef struct davit_queue_s *davit_queue;

// An image loaded on one device, with its own copy of its globals.
typedef struct davit_image_s *davit_image;

// A kernel or global of an image.
typedef struct davit_entry {
  // The size of this struct in the library's release.
  size_t struct_size;
  // Its name.
  const char *name;
  // A global's size in bytes.
  size_t size;
  // 1 for a kernel, 0 for a global.
  uint64_t is_kernel;
} davit_entry;

// Is shown one entry, which is valid until it returns.
typedef void (*davit_entry_visitor)(const struct davit_entry *entry, void *data);

// A kernel. The handle ends with its image.
typedef struct davit_kernel_s *davit_kernel;

// The shape of a launch. Zero leaves a choice to the device. A `cpu` device ignores it, and calls
// the kernel once, unless the first argument is a `DAVIT_ARG_TEAM`.
typedef struct davit_shape {
  // Set this to `sizeof(davit_shape)`.
  size_t struct_size;
  // Teams, or blocks, along each axis.
  uint32_t teams[3];
  // Threads in a team along each axis.
  uint32_t threads[3];
  // Bytes of memory that each team shares.
  uint64_t shared_bytes;
} davit_shape;

// How to pass a kernel argument.
typedef uint64_t davit_arg_kind;

// The value of a kernel argument.
typedef union davit_value {
  // An integer.
  int64_t integer;
  // An address.
  const void *pointer;
  // A floating-point number.
  double real;
} davit_value;

// A kernel argument; see `davit_arg_int` and its siblings. It grows by new kinds, never in size.
typedef struct davit_arg {
  // How to pass it.
  davit_arg_kind kind;
  // What to pass.
  union davit_value value;
} davit_arg;

// A device in a foreign runtime's terms, for a library that works on it beside Davit. An
// `omp_interop_t` is the same thing, and can be cast.
typedef struct davit_interop_s *davit_interop;

// What an interop object offers. A handle that the runtime has no use for is NULL.
typedef struct davit_interop_info {
  // Set this to `sizeof(davit_interop_info)`.
  size_t struct_size;
  // Davit's number for the device.
  int64_t device_number;
  // The foreign runtime's id.
  int32_t runtime;
  // The vendor's id, as OpenMP numbers them.
  int32_t vendor;
  // The runtime's name.
  const char *runtime_name;
  // The vendor's name.
  const char *vendor_name;
  // The runtime's handle of the platform.
  void *platform;
  // Its handle of the device.
  void *device;
  // Its handle of the device's context.
  void *context;
  // The object's queue, which ends with it; NULL if it has none.
  davit_queue queue;
  // The runtime's handle of that queue, such as a `CUstream`.
  void *stream;
  // The runtime's number for the device, such as a `CUdevice`; -1 if it has none.
  int64_t ordinal;
} davit_interop_info;

// Runs on the thread of a barrier or release, after its wait. The object is still valid.
typedef void (*davit_interop_callback)(davit_interop interop, void *data);

// What to copy and count: any of the `DAVIT_MAP_` bits.
typedef uint32_t davit_map_flags;

// What a batch does with its items.
typedef uint32_t davit_operation;

// One range in a batch.
typedef struct davit_item {
  // Set this to `sizeof(davit_item)`, in every item.
  size_t struct_size;
  // The first byte.
  void *host;
  // The number of bytes. With 0, the mapping that holds `host`, if there is one.
  size_t size;
  // What to copy and count.
  uint64_t flags;
  // NULL, or the place of a host pointer through which the program reaches the range.
  void **pointer;
  // NULL, or where to put the device address of `host` afterwards (NULL if it is not mapped).
  void **address;
} davit_item;

// An entry of the mapping table.
typedef struct davit_mapping {
  // The size of this struct in the library's release.
  size_t struct_size;
  // The first byte.
  void *host;
  // The number of bytes.
  size_t size;
  // The device address of the first byte.
  void *address;
  // The reference count.
  uint64_t references;
  // The count of `DAVIT_MAP_HOLD` references.
  uint64_t holds;
  // 1 for an image's global or an associated range, which no count ends.
  uint64_t is_permanent;
} davit_mapping;

// Is shown one entry, which is valid until it returns.
typedef void (*davit_mapping_visitor)(const struct davit_mapping *mapping, void *data);

// Who can reach an allocation.
typedef uint32_t davit_memory_kind;

// Runs on a worker thread, with the status of the work before it; `davit_last_error` has that
// message. Any result but `DAVIT_OK` fails the queue. It may call Davit, but must not wait for
// anything that is behind it.
typedef davit_status (*davit_callback)(davit_status so_far, void *data);

// What tells a call of a kernel with a `DAVIT_ARG_TEAM` which team it is.
typedef struct davit_team {
  // The size of this struct in the library's release.
  size_t struct_size;
  // The team's place along each axis.
  uint32_t index[3];
  // The teams along each axis: the shape's, or one for each core if that names none.
  uint32_t count[3];
  // The shape's threads, which the kernel is left to loop over.
  uint32_t threads[3];
  // The shape's `shared_bytes` of memory for this team, aligned to 64 bytes and not initialised.
  void *shared;
} davit_team;

// Any integer, from `integer`.
#define DAVIT_ARG_INT 1

// An address as it is, from `pointer`.
#define DAVIT_ARG_POINTER 2

// The device address that the host address in `pointer` is mapped to when the kernel starts.
#define DAVIT_ARG_MAPPED 3

// A `float`, from `real`.
#define DAVIT_ARG_FLOAT 4

// A `double`, from `real`.
#define DAVIT_ARG_DOUBLE 5

// The address of a `davit_team`, as the first argument. The kernel is then called once for each
// team of its shape, across the cores of a `cpu` or `isolated` device.
#define DAVIT_ARG_TEAM 6

// Copy to the device when the mapping is created, or on an update.
#define DAVIT_MAP_TO 1

// Copy to the host when the last reference is released, or on an update.
#define DAVIT_MAP_FROM 2

// Copy whatever the reference count.
#define DAVIT_MAP_ALWAYS 4

// Release every reference at once.
#define DAVIT_MAP_DELETE 8

// Make a device copy even under zero-copy.
#define DAVIT_MAP_CLOSE 1024

// Fail unless the range is mapped already.
#define DAVIT_MAP_PRESENT 4096

// Move a second count, which releases without this bit leave alone.
#define DAVIT_MAP_HOLD 8192

// As `davit_map`. Then attaches each item's `pointer`, if it has one and that is mapped.
#define DAVIT_OP_MAP 0

// As `davit_unmap`.
#define DAVIT_OP_UNMAP 1

// As `davit_update`.
#define DAVIT_OP_UPDATE 2

// Attaches each item's `pointer` to the item. Both must be mapped.
#define DAVIT_OP_ATTACH 3

// Only fills in each item's `address`.
#define DAVIT_OP_TRANSLATE 4

// The device.
#define DAVIT_MEMORY_DEVICE 0

// Both; it lives on the host, pinned where that matters.
#define DAVIT_MEMORY_HOST 1

// Both; it may migrate.
#define DAVIT_MEMORY_SHARED 2

// Success.
#define DAVIT_OK 0

// An argument makes no sense: a null pointer, a range that wraps, an unknown flag.
#define DAVIT_ERROR_INVALID 1

// There is no device with that number.
#define DAVIT_ERROR_NO_DEVICE 2

// A handle is null, destroyed, of another kind, or not the caller's to destroy.
#define DAVIT_ERROR_BAD_HANDLE 3

// Memory is exhausted.
#define DAVIT_ERROR_OUT_OF_MEMORY 4

// The address is not a live allocation of that device.
#define DAVIT_ERROR_BAD_FREE 5

// A range overlaps a mapping without lying inside it.
#define DAVIT_ERROR_OVERLAP 6

// A range has to be mapped, and is not.
#define DAVIT_ERROR_NOT_PRESENT 7

// The device cannot load the image.
#define DAVIT_ERROR_BAD_IMAGE 8

// The image has no such kernel or global.
#define DAVIT_ERROR_NOT_FOUND 9

// An event has not been reached yet.
#define DAVIT_ERROR_NOT_READY 10

// A callback failed its queue.
#define DAVIT_ERROR_CALLBACK 11

// This device or release cannot do that.
#define DAVIT_ERROR_UNSUPPORTED 12

// The operating system refused something, or a limit was reached.
#define DAVIT_ERROR_SYSTEM 13

// The device has failed for good.
#define DAVIT_ERROR_DEVICE_LOST 14

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Counts the devices, which are numbered from 0 as in OpenMP. Any thread; does not block.
davit_status davit_device_count(int32_t *count);

// Readies a device now, which its first use would do anyway. Any thread; blocks while images load.
davit_status davit_device_initialize(int32_t device);

// Waits for the device's queues, then ends its threads and frees its cached memory. Mappings,
// allocations and handles stay valid, and the device starts again when it is next used.
// Any thread outside the device's queues; blocks.
davit_status davit_device_shutdown(int32_t device);

// Waits for the work that is in any of the device's queues. Reports a failure in the work submitted
// since the last call, unless its queue has been synchronized; it also stays with that queue.
// Any thread outside the device's queues; blocks.
davit_status davit_device_synchronize(int32_t device);

// Describes a device. Any thread; does not block.
davit_status davit_device_properties(int32_t device, struct davit_properties *properties);

// Reads a device's statistics. Any thread; does not block, but walks the mapping table.
davit_status davit_device_statistics(int32_t device, struct davit_statistics *statistics);

// Prints a line about a device to stdout. Any thread; blocks as `puts` does.
davit_status davit_device_print(int32_t device);

// Says whether the device uses mapped data in place. Any thread; does not block.
davit_status davit_device_is_zero_copy(int32_t device, bool *answer);

// Says whether a copy between two devices needs no staging on the host. Any thread; does not block.
davit_status davit_device_can_exchange(int32_t device, int32_t other, bool *answer);

// Creates an event. Any thread; does not block.
davit_status davit_event_create(davit_event *event);

// Gives the event behind a `cudaEvent_t` from `cudaEventCreate`. It ends with that one. Any thread;
// does not block.
davit_status davit_event_from_cuda(void *cuda_event, davit_event *event);

// Ends an event's handle, even while it is pending. Any thread; does not block.
davit_status davit_event_destroy(davit_event event);

// Makes an event stand for everything submitted to `queue` so far. Any thread; does not block.
davit_status davit_event_record(davit_event event, davit_queue queue);

// Makes the later commands of a queue, of any device, wait for an event, and fail if its work
// does. Any thread; does not block.
davit_status davit_queue_wait(davit_queue queue, davit_event event);

// Says whether an event's work is over, and returns its failure. Any thread; does not block.
davit_status davit_event_query(davit_event event, bool *done);

// Waits for an event's work, and returns its failure. Any thread; blocks.
davit_status davit_event_synchronize(davit_event event);

// Gives the seconds from one event to another. Both must have been reached, or else it returns
// `DAVIT_ERROR_NOT_READY`. Any thread; does not block.
davit_status davit_event_elapsed(davit_event start, davit_event end, double *seconds);

// Loads an image, and runs its constructors. For a `cpu` device that is any shared object, and each
// function that it exports is a kernel. The bytes are copied. Any thread; blocks.
davit_status davit_image_load(int32_t device, const void *bytes, size_t size, davit_image *image);

// As `davit_image_load`, from a regular file. Any thread; blocks.
davit_status davit_image_load_file(int32_t device, const char *path, davit_image *image);

// Ends an image's handle and those of its kernels. It is unloaded once the work that is already in
// queues is done. Any thread; does not wait for that.
davit_status davit_image_unload(davit_image image);

// Shows `visit` each kernel and global, by name. It may call Davit. Any thread; does not block.
davit_status davit_image_entries(davit_image image, davit_entry_visitor visit, void *data);

// Finds a kernel by its symbol name. Any thread; does not block.
davit_status davit_image_kernel(davit_image image, const char *name, davit_kernel *kernel);

// Finds a global's device address and, unless `size` is NULL, its size. Any thread; does not block.
davit_status davit_image_global(davit_image image, const char *name, void **address, size_t *size);

// Runs a kernel on its image's device. `shape` may be NULL. Any thread; blocks if `queue` is NULL.
davit_status davit_launch(davit_kernel kernel,
                          const struct davit_shape *shape,
                          const struct davit_arg *args,
                          size_t count,
                          davit_queue queue);

// Creates an interop object for the first of `count` preferred runtimes that the device supports, or
// else for its own. `flags` has any of the `DAVIT_INTEROP_` bits. Any thread; does not block.
davit_status davit_interop_create(int32_t device,
                                  uint32_t flags,
                                  const int32_t *runtimes,
                                  size_t count,
                                  davit_interop *interop);

// Describes an interop object. Any thread; does not block.
davit_status davit_interop_describe(davit_interop interop, struct davit_interop_info *info);

// Has the next blocking barrier, or the release, call `callback` once. Any thread; does not block.
davit_status davit_interop_on_completion(davit_interop interop,
                                         davit_interop_callback callback,
                                         void *data);

// Sees to it that the object's pending work has been started. Any thread; does not block.
davit_status davit_interop_flush(davit_interop interop);

// Waits for the object's queue, then runs its callbacks. Any thread outside that queue; blocks.
davit_status davit_interop_barrier(davit_interop interop);

// Orders the object's later work behind its earlier work, and records `event`, unless that is NULL,
// between them. Any thread; does not block.
davit_status davit_interop_barrier_async(davit_interop interop, davit_event event);

// A last blocking barrier, which also ends the handle. Any thread outside the object's queue; blocks.
davit_status davit_interop_release(davit_interop interop);

// Takes a reference to the mapping that holds a host range, creating it if there is none.
// Any thread; blocks if `queue` is NULL.
davit_status davit_map(int32_t device,
                       const void *host,
                       size_t size,
                       davit_map_flags flags,
                       davit_queue queue);

// Releases a reference; the last ends the mapping. A range that is not mapped is ignored, unless
// `flags` has `DAVIT_MAP_PRESENT`. Any thread; blocks if `queue` is NULL.
davit_status davit_unmap(int32_t device,
                         const void *host,
                         size_t size,
                         davit_map_flags flags,
                         davit_queue queue);

// Copies a range, which must be mapped, `DAVIT_MAP_TO` the device or `DAVIT_MAP_FROM` it.
// Any thread; blocks if `queue` is NULL.
davit_status davit_update(int32_t device,
                          const void *host,
                          size_t size,
                          davit_map_flags flags,
                          davit_queue queue);

// Makes the device's copy of `*pointer` point into the device's copy of what it points to. Both
// must be mapped. Later copies leave that pointer alone on both sides. Any thread; blocks if
// `queue` is NULL.
davit_status davit_attach(int32_t device, void **pointer, davit_queue queue);

// Finds the device address of a mapped byte, as the table is now. For one that is not mapped it
// gives NULL and `DAVIT_ERROR_NOT_PRESENT`. Any thread; does not block.
davit_status davit_translate(int32_t device, const void *host, void **address);

// Does one operation on several items as a whole: a mapping's count moves once however many of
// them name it, and if one fails the table stays as it was. Any thread; blocks if `queue` is NULL.
davit_status davit_batch(int32_t device,
                         davit_operation operation,
                         const struct davit_item *items,
                         size_t count,
                         davit_queue queue);

// Shows `visit` a snapshot of each mapping, in address order. It may call Davit. Any thread; does
// not block.
davit_status davit_list_mappings(int32_t device, davit_mapping_visitor visit, void *data);

// Allocates memory, aligned to 64 bytes and not cleared. Any thread; does not block.
davit_status davit_alloc(int32_t device, davit_memory_kind kind, size_t size, void **memory);

// Frees an allocation of any kind; NULL is ignored. Work that has been submitted to any queue since
// the allocation may still use it: it is not reused until all such work is done. Any thread; does
// not block.
davit_status davit_free(int32_t device, void *memory);

// As `davit_alloc`, for the later work of a queue of any device, and for whatever waits for that
// work. The memory may be some that `davit_free_async` has freed on that queue, and that its earlier
// work is still using. With a NULL queue it is `davit_alloc`. Any thread; does not block.
davit_status davit_alloc_async(int32_t device,
                               davit_memory_kind kind,
                               size_t size,
                               void **memory,
                               davit_queue queue);

// Frees an allocation of any kind after the earlier work of a queue of any device. Other queues are
// not waited for, so that work has to come after every use of the memory. With a NULL queue it is
// `davit_free`. Any thread; does not block.
davit_status davit_free_async(int32_t device, void *memory, davit_queue queue);

// Lets the device reach host memory directly until `davit_unpin`. Pinning inside a pinned range
// nests. `address`, unless NULL, receives the device's address for it. Any thread; may block.
davit_status davit_pin(int32_t device, void *host, size_t size, void **address);

// Undoes one `davit_pin` of the range that holds `host`. Any thread; may block.
davit_status davit_unpin(int32_t device, void *host);

// Copies bytes between any two of the devices and `DAVIT_HOST`, on a queue of any device.
// Any thread; blocks if `queue` is NULL.
davit_status davit_copy(int32_t to_device,
                        void *to,
                        int32_t from_device,
                        const void *from,
                        size_t size,
                        davit_queue queue);

// Repeats a copy of `size` bytes along `rank` axes, outermost first. Axis `i` has `counts[i]` steps
// of `to_strides[i]` and `from_strides[i]` bytes. The runs must not overlap at the destination.
// Any thread; blocks if `queue` is NULL.
davit_status davit_copy_strided(int32_t to_device,
                                void *to,
                                const size_t *to_strides,
                                int32_t from_device,
                                const void *from,
                                const size_t *from_strides,
                                size_t size,
                                size_t rank,
                                const size_t *counts,
                                davit_queue queue);

// Sets bytes on a device or `DAVIT_HOST`, on a queue of any device. Any thread; blocks if `queue`
// is NULL.
davit_status davit_fill(int32_t device, void *to, uint8_t byte, size_t size, davit_queue queue);

// Creates a queue. It has no thread of its own. Any thread; does not block.
davit_status davit_queue_create(int32_t device, davit_queue *queue);

// Gives the calling thread's own queue on a device. Other threads may use it too. The handle ends
// with the thread, and cannot be destroyed. Any thread; does not block.
davit_status davit_queue_of_thread(int32_t device, davit_queue *queue);

// Gives the queue behind a `cudaStream_t` from `cudaStreamCreate`. It ends with the stream. Any
// thread; does not block.
davit_status davit_queue_from_cuda(void *stream, davit_queue *queue);

// Ends a queue's handle. Its pending work still runs, and only its events and callbacks hear of a
// failure. Any thread; does not block.
davit_status davit_queue_destroy(davit_queue queue);

// Gives the number of a queue's device. Any thread; does not block.
davit_status davit_queue_device(davit_queue queue, int32_t *device);

// Says whether all of a queue's work is over. If it is and some failed, returns that failure, which
// stays for `davit_queue_synchronize`. Any thread; does not block.
davit_status davit_queue_query(davit_queue queue, bool *done);

// Waits for the work submitted so far, and returns its first failure; the queue then runs commands
// again. Any thread outside this queue; blocks.
davit_status davit_queue_synchronize(davit_queue queue);

// Submits a call of `callback`, which happens even if earlier work fails. Any thread; does not block.
davit_status davit_queue_callback(davit_queue queue,
                                  davit_callback callback,
                                  void *data);

// Describes the calling thread's last failure, in at most 1,023 bytes; empty if it has had none.
// The text is valid until that thread's next failure. Any thread; does not block.
const char *davit_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DAVIT_H */

#ifndef DAVIT_ARG_HELPERS
#define DAVIT_ARG_HELPERS
// Kernel arguments: `davit_arg args[] = {davit_arg_mapped(x), davit_arg_int(n)};`
#define DAVIT_ARG_HELPER(name, type, arg_kind, field)                                              \
  static inline davit_arg name(type value) {                                                       \
    davit_arg arg;                                                                                 \
    arg.kind = arg_kind;                                                                           \
    arg.value.field = value;                                                                       \
    return arg;                                                                                    \
  }
DAVIT_ARG_HELPER(davit_arg_int, int64_t, DAVIT_ARG_INT, integer)
DAVIT_ARG_HELPER(davit_arg_pointer, const void *, DAVIT_ARG_POINTER, pointer)
DAVIT_ARG_HELPER(davit_arg_mapped, const void *, DAVIT_ARG_MAPPED, pointer)
DAVIT_ARG_HELPER(davit_arg_float, float, DAVIT_ARG_FLOAT, real)
DAVIT_ARG_HELPER(davit_arg_double, double, DAVIT_ARG_DOUBLE, real)
#undef DAVIT_ARG_HELPER
static inline davit_arg davit_arg_team(void) {
  davit_arg arg = davit_arg_int(0);
  arg.kind = DAVIT_ARG_TEAM;
  return arg;
}
#endif
