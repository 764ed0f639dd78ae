// The calls that Intel's compilers emitted for an offload, for a person to make. The host and the
// entry each describe their own variables, in the same order:
//
//   VarDesc vars[] = {OFFLOAD_SCALAR(OFFLOAD_IN, n), OFFLOAD_POINTER(OFFLOAD_INOUT, values, n)};
//
// examples/intel/ has a whole program.
#ifndef OFFLOAD_DESCRIPTOR_H_INCLUDED
#define OFFLOAD_DESCRIPTOR_H_INCLUDED

#include "offload.h"
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

// What a descriptor's `ptr` or `into` points to on the host. In an entry it is always the address
// of the variable; for an array of pointers, that of a pointer to the array, or `into` the array.
enum OffloadItemType {
  c_data = 1,   // A variable of `size` bytes
  c_data_ptr,   // A pointer to `count` elements of `size` bytes
  c_func_ptr,   // A pointer to a function that both sides list with OFFLOAD_FUNCTION
  c_void_ptr,   // A pointer, which is copied as it is
  c_string_ptr, // A pointer to a string
  // 6 to 11 are Intel Fortran's descriptors, which are refused.
  c_cean_var = 12,  // An Arr_Desc, whose base is an array
  c_cean_var_ptr,   // An Arr_Desc, whose base is the address of a pointer
  c_data_ptr_array, // A VarDesc3
  c_extended_type,  // A VarDescExtendedType, with one of the types below
  c_func_ptr_array,
  c_void_ptr_array,
  c_string_ptr_array,
  c_data_ptr_ptr, // These five are those above, behind one more pointer on both sides
  c_func_ptr_ptr,
  c_void_ptr_ptr,
  c_string_ptr_ptr,
  c_cean_var_ptr_ptr
};

enum { OFFLOAD_NOCOPY, OFFLOAD_IN, OFFLOAD_OUT, OFFLOAD_INOUT };

typedef struct VarDesc {
  union {
    __extension__ struct {
      uint8_t dst : 4, src : 4;
    };
    uint8_t bits;
  } type;
  // It copies whatever the reference count.
  union {
    __extension__ struct {
      uint8_t in : 1, out : 1;
    };
    uint8_t bits;
  } direction;
  // Add a reference to the mapping before, and drop one after.
  uint8_t alloc_if, free_if;
  // 0, or a power of two up to 4096.
  uint32_t align, mic_offset;
  union {
    __extension__ struct {
      // The source, or the `into`, is listed with OFFLOAD_HOST_VARIABLE.
      uint32_t is_static : 1, is_static_dstn : 1, has_length : 1;
      // A nocopy pointer with this stands for the frame's buffer, of `count` bytes. Data with it
      // lives there, at `offset`.
      uint32_t is_stack_buf : 1;
      // The host's pointer holds an address that only the device has: one that `alloc_if` gives
      // it, or with `preallocated` one that the entry does.
      uint32_t targetptr : 1, preallocated : 1;
      // An array of pointers is behind one more pointer, on both sides.
      uint32_t is_pointer : 1;
      uint32_t sink_addr : 1, alloc_disp : 1, is_noncont_src : 1, is_noncont_dst : 1;
      // With `always_delete`, `free_if` drops every reference.
      uint32_t always_copy : 1, always_delete : 1, is_non_cont_struct : 1;
      // With `pin`, `alloc_if` and `free_if` pin and unpin the host's memory, and nothing else.
      uint32_t pin : 1, is_device_ptr : 1, use_device_ptr : 1;
    };
    uint32_t bits;
  } flags;
  int64_t offset, size, count;
  // An Arr_Desc of the only part to allocate, or null for all from the pointer on.
  void *alloc;
  // Where the bytes go instead, or null.
  void *into;
  void *ptr;
} VarDesc;

// Names, for messages and reports.
typedef struct VarDesc2 {
  const char *sname, *dname;
} VarDesc2;

// The elements from `lower` to `upper` of an array whose first is `lindex`; each has `size` bytes.
typedef struct Dim_Desc {
  int64_t size, lindex, lower, upper, stride;
} Dim_Desc;

// An array section, with its outermost dimension first. One of a higher rank, up to 64, is longer.
typedef struct Arr_Desc {
  int64_t base, rank;
  Dim_Desc dim[7];
} Arr_Desc;

// An array of pointers. A modifier is a number or the address of an Arr_Desc of integers, as its
// bit in `array_fields` says. The low six bits there are the type of the pointers.
typedef struct VarDesc3 {
  void *ptr_array, *align_array, *alloc_if_array, *free_if_array;
  void *extent_start, *extent_elements, *into_start, *into_elements, *alloc_start, *alloc_elements;
  uint32_t array_fields;
} VarDesc3;

enum {
  flag_align_is_array = 6,
  flag_alloc_if_is_array,
  flag_free_if_is_array,
  flag_extent_start_is_scalar,
  flag_extent_start_is_array,
  flag_extent_elements_is_scalar,
  flag_extent_elements_is_array,
  flag_into_start_is_scalar,
  flag_into_start_is_array,
  flag_into_elements_is_scalar,
  flag_into_elements_is_array,
  flag_alloc_start_is_scalar,
  flag_alloc_start_is_array,
  flag_alloc_elements_is_scalar,
  flag_alloc_elements_is_array
};

typedef struct VarDescExtendedType {
  uint32_t extended_type;
  void *ptr;
} VarDescExtendedType;

// A descriptor that allocates before, and frees after.
static __inline__ VarDesc offload_describe(int type, int direction, void *ptr, int64_t size,
                                           int64_t count) {
  VarDesc it;
  memset(&it, 0, sizeof it);
  it.type.bits = (uint8_t)(type << 4 | type), it.direction.bits = (uint8_t)direction;
  it.alloc_if = it.free_if = 1;
  it.size = size, it.count = count, it.ptr = ptr;
  return it;
}
#define OFFLOAD_SCALAR(direction, x) offload_describe(c_data, direction, (void *)&(x), sizeof(x), 1)
#define OFFLOAD_POINTER(direction, p, count)                                                       \
  offload_describe(c_data_ptr, direction, (void *)&(p), sizeof *(p), count)

typedef struct OffloadDescriptor *OFFLOAD;

// Each returns what one offload call then uses up, or null for "run it on the host". A mandatory
// offload that fails, and has no status, ends the program.
OFFLOAD __offload_target_acquire(TARGET_TYPE, int device, int is_optional, _Offload_status *,
                                 const char *file, uint64_t line);
// A mandatory one, on OpenMP's default device if `device` is null.
OFFLOAD __offload_target_acquire1(const int *device, const char *file, uint64_t line);
// One in the _Offload_stream that `stream` points to, and so on its device.
OFFLOAD __offload_target_acquire2(TARGET_TYPE, int device, int is_optional, _Offload_status *,
                                  const char *file, uint64_t line, const void **stream);

// Waits for the signals, or with a `wait_count` of -1 for the stream. Then it moves the data and,
// unless `is_empty`, runs the entry `name`. With a signal or a stream it returns before that is
// done, and a later wait has any failure. 0 is a failure.
int __offload_offload1(OFFLOAD, const char *name, int is_empty, int count, VarDesc *, VarDesc2 *,
                       int wait_count, const void **waits, const void **signal);
// Also names the calling function and its frame, for stack data.
int __offload_offload2(OFFLOAD, const char *name, int is_empty, int count, VarDesc *, VarDesc2 *,
                       int wait_count, const void **waits, const void **signal, int entry_id,
                       const void *stack_addr);
// With OFFLOAD_TASK in `flags`, the task callback gets `signal` itself when the offload is done.
#define OFFLOAD_TASK 2u
int __offload_offload3(OFFLOAD, const char *name, int is_empty, int count, VarDesc *, VarDesc2 *,
                       int wait_count, const void **waits, const void **signal, int entry_id,
                       const void *stack_addr, uint32_t flags, const void **stream);
void __offload_register_task_callback(void (*callback)(void *signal));
// A new `entry_id`.
int __offload_offload_call_count(void);

// An entry, `void name(OFFLOAD)`, calls these before and after its work.
void __offload_target_enter(OFFLOAD, int count, VarDesc *, VarDesc2 *);
void __offload_target_leave(OFFLOAD);
// The `main` of an executable image calls this.
void __offload_target_main(void) __attribute__((noreturn));

// Says whether there is any device.
int __offload_init_library(void);
// An image is its ELF file's size in 64 bits, a name with its terminator, and that file.
bool __offload_register_image(const void *image);
void __offload_unregister_image(const void *image);
bool __offload_target_image_is_executable(const void *image);

// Defines `name` as an image of the file at `path`, which the assembler reads.
#define OFFLOAD_IMAGE(name, path)                                                                  \
  __asm__(".pushsection .rodata\n.balign 8\n" #name ": .quad 2f - 1f\n.asciz \"" #name "\"\n"      \
          "1: .incbin \"" path "\"\n2:\n.popsection");                                             \
  extern const char name[] __asm__(#name) __attribute__((visibility("hidden")))

// These list a name in a table, by which the two sides pair it. An entry that its image exports
// needs none. The host's belong in the object that has the image, or else in the executable.
#define OFFLOAD_LIST(table, name, ...)                                                             \
  static const void *offload_##table##_##name[] __attribute__((                                    \
      used, aligned(8), section(".Offload" #table "Table."))) = {#name, __VA_ARGS__}
#define OFFLOAD_ENTRY(name) OFFLOAD_LIST(Entry, name, (const void *)name)
#define OFFLOAD_FUNCTION(name) OFFLOAD_LIST(Func, name, (const void *)name)
#define OFFLOAD_DEVICE_VARIABLE(name) OFFLOAD_LIST(Var, name, &name)
#define OFFLOAD_HOST_VARIABLE(name) OFFLOAD_LIST(Var, name, &name, (const void *)sizeof name)

// A debugger sets the first. It can then break in the functions, and read the rest there.
extern int __dbg_is_attached, __dbg_target_id;
extern char __dbg_target_exe_name[512];
extern pid_t __dbg_target_so_pid;
extern const int __dbg_api_major_version, __dbg_api_minor_version;
void __dbg_target_so_loaded(void);
void __dbg_target_so_unloaded(void);

#ifdef __cplusplus
}
#endif
#endif
