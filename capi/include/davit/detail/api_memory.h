// Memory, and copies. Part of api.h.

typedef enum DAVIT_(MemcpyKind) {
  DAVIT_(MemcpyHostToHost),
  DAVIT_(MemcpyHostToDevice),
  DAVIT_(MemcpyDeviceToHost),
  DAVIT_(MemcpyDeviceToDevice),
  DAVIT_(MemcpyDefault)
} DAVIT_(MemcpyKind);

typedef enum DAVIT_(MemoryType) {
  DAVIT_(MemoryTypeUnregistered),
  DAVIT_(MemoryTypeHost),
  DAVIT_(MemoryTypeDevice),
  DAVIT_(MemoryTypeManaged)
} DAVIT_(MemoryType);

typedef enum DAVIT_(MemoryAdvise) {
  DAVIT_(MemAdviseSetReadMostly) = 1,
  DAVIT_(MemAdviseUnsetReadMostly),
  DAVIT_(MemAdviseSetPreferredLocation),
  DAVIT_(MemAdviseUnsetPreferredLocation),
  DAVIT_(MemAdviseSetAccessedBy),
  DAVIT_(MemAdviseUnsetAccessedBy)
} DAVIT_(MemoryAdvise);

enum {
  DAVIT_(HostAllocDefault) = 0,
  DAVIT_(HostAllocPortable) = 1,
  DAVIT_(HostAllocMapped) = 2,
  DAVIT_(HostAllocWriteCombined) = 4,
  DAVIT_(HostRegisterDefault) = 0,
  DAVIT_(HostRegisterPortable) = 1,
  DAVIT_(HostRegisterMapped) = 2,
  DAVIT_(HostRegisterIoMemory) = 4,
  DAVIT_(HostRegisterReadOnly) = 8,
  DAVIT_(MemAttachGlobal) = 1,
  DAVIT_(MemAttachHost) = 2,
  DAVIT_(MemAttachSingle) = 4
};

typedef struct DAVIT_(PointerAttributes) {
  DAVIT_(MemoryType) type;
  int device;
  void *devicePointer, *hostPointer;
} DAVIT_(PointerAttributes);

DAVIT_CALL(Malloc, (void **ptr, size_t size), __davit_allocate(ptr, size, DAVIT_(MemoryTypeDevice)))
DAVIT_CALL(MallocHost, (void **ptr, size_t size),
           __davit_allocate(ptr, size, DAVIT_(MemoryTypeHost)))
DAVIT_CALL(HostAlloc, (void **ptr, size_t size, unsigned flags),
           DAVIT_IF(flags < 8, DAVIT_(MallocHost)(ptr, size)))
DAVIT_CALL(MallocManaged, (void **ptr, size_t size, unsigned flags DAVIT_OR(1)),
           DAVIT_IF(flags == 1 || flags == 2,
                    __davit_allocate(ptr, size, DAVIT_(MemoryTypeManaged))))
DAVIT_CALL(Free, (void *ptr), __davit_free(ptr, 0))
DAVIT_CALL(FreeHost, (void *ptr), __davit_free(ptr, 1))
DAVIT_CALL(MallocAsync, (void **ptr, size_t size, DAVIT_(Stream_t) stream),
           __davit_allocate_async(ptr, size, __davit_stream(stream)))
DAVIT_CALL(FreeAsync, (void *ptr, DAVIT_(Stream_t) stream),
           __davit_free_later(ptr, __davit_stream(stream)))
// Each device has one pool, which gives idle memory back by itself. A threshold for that is only
// checked.
typedef struct CUmemPoolHandle_st *DAVIT_(MemPool_t);
typedef enum DAVIT_(MemPoolAttr) { DAVIT_(MemPoolAttrReleaseThreshold) = 4 } DAVIT_(MemPoolAttr);
DAVIT_INLINE DAVIT_(Error_t) DAVIT_(DeviceGetDefaultMemPool)(DAVIT_(MemPool_t) * pool, int device) {
  int lanes;
  DAVIT_TRY(DAVIT_IF(pool, __davit_attribute(&lanes, DAVIT_(DevAttrWarpSize), device)));
  *pool = (DAVIT_(MemPool_t))((size_t)device + 1);
  return DAVIT_(Success);
}
DAVIT_CALL(MemPoolSetAttribute, (DAVIT_(MemPool_t) pool, DAVIT_(MemPoolAttr) which, void *value),
           DAVIT_IF(pool && value && which == DAVIT_(MemPoolAttrReleaseThreshold), 0))
DAVIT_CALL(HostRegister, (void *ptr, size_t size, unsigned flags),
           DAVIT_IF(flags < 16, __davit_host_register(ptr, size)))
DAVIT_CALL(HostUnregister, (void *ptr), __davit_host_unregister(ptr))

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(MallocPitch)(void **ptr, size_t *pitch, size_t width, size_t height) {
  size_t size;
  DAVIT_TRY(DAVIT_IF(pitch && width <= SIZE_MAX - 255, 0));
  *pitch = (width + 255) / 256 * 256;
  return DAVIT_(Malloc)(ptr, __builtin_mul_overflow(*pitch, height, &size) ? SIZE_MAX : size);
}

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(PointerGetAttributes)(DAVIT_(PointerAttributes) * found, const void *ptr) {
  unsigned type;
  DAVIT_TRY(DAVIT_IF(found, __davit_pointer(ptr, &type, &found->device, &found->devicePointer)));
  found->type = (DAVIT_(MemoryType))type;
  found->hostPointer = found->type == DAVIT_(MemoryTypeDevice) ? NULL : (void *)ptr;
  return DAVIT_(Success);
}

DAVIT_INLINE DAVIT_(Error_t) DAVIT_(HostGetDevicePointer)(void **ptr, void *host, unsigned flags) {
  DAVIT_(PointerAttributes) found;
  DAVIT_TRY(DAVIT_IF(ptr && !flags, DAVIT_(PointerGetAttributes)(&found, host)));
  DAVIT_TRY(DAVIT_IF(found.devicePointer && found.hostPointer, 0));
  *ptr = found.devicePointer;
  return DAVIT_(Success);
}

// Managed memory moves when it is touched, so a hint about it need only be checked.
DAVIT_INLINE DAVIT_(Error_t) DAVIT_(_hint)(const void *ptr, int device, DAVIT_(Stream_t) stream) {
  DAVIT_(PointerAttributes) found;
  unsigned flags;
  int lanes;
  DAVIT_TRY(DAVIT_(StreamGetFlags)(stream, &flags));
  if (device != DAVIT_(CpuDeviceId)) DAVIT_TRY(__davit_attribute(&lanes, 10, device));
  DAVIT_TRY(DAVIT_(PointerGetAttributes)(&found, ptr));
  return (DAVIT_(Error_t))DAVIT_IF(found.type == DAVIT_(MemoryTypeManaged), 0);
}
DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(MemPrefetchAsync)(const void *ptr, size_t size, int device, DAVIT_STREAM) {
  DAVIT_TRY(DAVIT_(_hint)(ptr, device, stream));
  return (DAVIT_(Error_t))__davit_prefetch(ptr, size, device, __davit_stream(stream));
}
DAVIT_CALL(MemAdvise, (const void *ptr, size_t size, DAVIT_(MemoryAdvise) advice, int device),
           (void)size, DAVIT_IF(advice >= 1 && advice <= 6, DAVIT_(_hint)(ptr, device, 0)))

typedef enum DAVIT_(MemLocationType) {
  DAVIT_(MemLocationTypeInvalid),
  DAVIT_(MemLocationTypeDevice),
  DAVIT_(MemLocationTypeHost),
  DAVIT_(MemLocationTypeHostNuma),
  DAVIT_(MemLocationTypeHostNumaCurrent)
} DAVIT_(MemLocationType);
typedef struct DAVIT_(MemLocation) {
  DAVIT_(MemLocationType) type;
  int id;
} DAVIT_(MemLocation);
#ifdef __cplusplus
// CUDA 13 names a location in place of a device. No device has the number of an invalid one.
DAVIT_INLINE int DAVIT_(_device_at)(DAVIT_(MemLocation) at) {
  switch (at.type) {
  case DAVIT_(MemLocationTypeDevice): return at.id;
  case DAVIT_(MemLocationTypeHost):
  case DAVIT_(MemLocationTypeHostNuma):
  case DAVIT_(MemLocationTypeHostNumaCurrent): return DAVIT_(CpuDeviceId);
  default: return INT32_MIN;
  }
}
extern "C++" {
DAVIT_CALL(MemPrefetchAsync,
           (const void *ptr, size_t size, DAVIT_(MemLocation) at, unsigned flags, DAVIT_STREAM),
           DAVIT_IF(!flags, DAVIT_(MemPrefetchAsync)(ptr, size, DAVIT_(_device_at)(at), stream)))
DAVIT_CALL(MemAdvise,
           (const void *ptr, size_t size, DAVIT_(MemoryAdvise) advice, DAVIT_(MemLocation) at),
           DAVIT_(MemAdvise)(ptr, size, advice, DAVIT_(_device_at)(at)))
}
#endif
DAVIT_CALL(StreamAttachMemAsync,
           (DAVIT_(Stream_t) stream, void *ptr, size_t size DAVIT_OR(0),
            unsigned flags DAVIT_OR(4)),
           (void)size, DAVIT_IF(flags &&flags <= 4, DAVIT_(_hint)(ptr, -1, stream)))

// Defines a call that waits and its Async twin, from a function that also takes a stream and
// whether to wait.
#define DAVIT_UNPACK(...) __VA_ARGS__
#define DAVIT_TWINS(name, parameters, function, ...)                                               \
  DAVIT_CALL(name, parameters, function(__VA_ARGS__, __davit_stream(0), 1))                        \
  DAVIT_CALL(name##Async, (DAVIT_UNPACK parameters, DAVIT_STREAM),                                 \
             function(__VA_ARGS__, __davit_stream(stream), 0))

DAVIT_INLINE int DAVIT_(_copy_rows)(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                                    size_t width, size_t height, unsigned kind,
                                    DAVIT_(Stream_t) stream, int waits) {
  struct __davit_repeat rows = {height, to_pitch, from_pitch};
  return __davit_copy(to, from, width, &rows, 1, kind, stream, waits);
}

DAVIT_INLINE int DAVIT_(_fill_rows)(void *to, size_t pitch, int byte, size_t width, size_t height,
                                    DAVIT_(Stream_t) stream, int waits) {
  struct __davit_repeat rows = {height, pitch, pitch};
  return __davit_fill(to, byte, width, &rows, 1, stream, waits);
}

DAVIT_INLINE int DAVIT_(_copy_peer)(void *to, int to_device, const void *from, int from_device,
                                    size_t size, DAVIT_(Stream_t) stream, int waits) {
  int can;
  DAVIT_TRY(__davit_can_access_peer(&can, to_device, from_device));
  // Unlike other copies, one that waits comes after the work of both its devices.
  for (int end = 0, own; end < 2 * waits; end++) {
    DAVIT_TRY(__davit_get_device(&own));
    __davit_set_device(end ? to_device : from_device);
    int error = __davit_stream_synchronize(DAVIT_(StreamLegacy));
    __davit_set_device(own);
    DAVIT_TRY(error);
  }
  return __davit_copy(to, from, size, NULL, 0, DAVIT_(MemcpyDeviceToDevice), stream, waits);
}

// `symbol_end` is the kind of copy that says the symbol's end alone is on the device.
DAVIT_INLINE int DAVIT_(_copy_symbol)(const void *symbol, const void *other, size_t size,
                                      size_t offset, unsigned kind, unsigned symbol_end,
                                      DAVIT_(Stream_t) stream, int waits) {
  void *begin;
  size_t room;
  DAVIT_TRY(__davit_symbol(&begin, &room, symbol));
  if (kind != symbol_end && kind < DAVIT_(MemcpyDeviceToDevice))
    return __davit_fail(DAVIT_(ErrorInvalidMemcpyDirection));
  DAVIT_TRY(DAVIT_IF(offset <= room && size <= room - offset, 0));
  return symbol_end == DAVIT_(MemcpyHostToDevice)
             ? __davit_copy((char *)begin + offset, other, size, NULL, 0, kind, stream, waits)
             : __davit_copy((void *)other, (char *)begin + offset, size, NULL, 0, kind, stream,
                            waits);
}

DAVIT_TWINS(Memcpy, (void *to, const void *from, size_t size, DAVIT_(MemcpyKind) kind),
            __davit_copy, to, from, size, NULL, 0, kind)
DAVIT_TWINS(Memcpy2D,
            (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
             size_t height, DAVIT_(MemcpyKind) kind),
            DAVIT_(_copy_rows), to, to_pitch, from, from_pitch, width, height, kind)
DAVIT_TWINS(MemcpyPeer, (void *to, int to_device, const void *from, int from_device, size_t size),
            DAVIT_(_copy_peer), to, to_device, from, from_device, size)
DAVIT_TWINS(Memset, (void *to, int byte, size_t size), __davit_fill, to, byte, size, NULL, 0)
DAVIT_TWINS(Memset2D, (void *to, size_t pitch, int byte, size_t width, size_t height),
            DAVIT_(_fill_rows), to, pitch, byte, width, height)

// The calls that name a variable: in C by its address, and in C++ also as it is.
#define DAVIT_SYMBOL_CALLS(lead, Symbol, address)                                                  \
  lead DAVIT_TWINS_OF(lead, MemcpyToSymbol,                                                        \
                      (Symbol symbol, const void *from, size_t size, size_t offset DAVIT_OR(0),    \
                       DAVIT_(MemcpyKind) kind DAVIT_OR(DAVIT_(MemcpyHostToDevice))),              \
                      address, from, size, offset, kind, DAVIT_(MemcpyHostToDevice))               \
      lead DAVIT_TWINS_OF(lead, MemcpyFromSymbol,                                                  \
                          (void *to, Symbol symbol, size_t size, size_t offset DAVIT_OR(0),        \
                           DAVIT_(MemcpyKind) kind DAVIT_OR(DAVIT_(MemcpyDeviceToHost))),          \
                          address, to, size, offset, kind, DAVIT_(MemcpyDeviceToHost))             \
          lead DAVIT_INLINE DAVIT_(Error_t) DAVIT_(GetSymbolAddress)(void **ptr, Symbol symbol) {  \
    size_t size;                                                                                   \
    return (DAVIT_(Error_t))__davit_symbol(ptr, &size, address);                                   \
  }                                                                                                \
  lead DAVIT_INLINE DAVIT_(Error_t) DAVIT_(GetSymbolSize)(size_t *size, Symbol symbol) {           \
    void *ptr;                                                                                     \
    return (DAVIT_(Error_t))__davit_symbol(&ptr, size, address);                                   \
  }
#define DAVIT_TWINS_OF(lead, name, parameters, ...)                                                \
  DAVIT_CALL(name, parameters, DAVIT_(_copy_symbol)(__VA_ARGS__, __davit_stream(0), 1))            \
  lead DAVIT_CALL(name##Async, (DAVIT_UNPACK parameters, DAVIT_STREAM),                            \
                  DAVIT_(_copy_symbol)(__VA_ARGS__, __davit_stream(stream), 0))

DAVIT_SYMBOL_CALLS(, const void *, symbol)

#ifdef __cplusplus
DAVIT_SYMBOL_CALLS(template <class T>, const T &, (const void *)__builtin_addressof(symbol))

#define DAVIT_TYPED(name, parameters, ...)                                                         \
  template <class T> DAVIT_CALL(name, parameters, DAVIT_(name)((void **)ptr, __VA_ARGS__))
DAVIT_TYPED(Malloc, (T * *ptr, size_t size), size)
DAVIT_TYPED(HostAlloc, (T * *ptr, size_t size, unsigned flags), size, flags)
DAVIT_TYPED(MallocManaged, (T * *ptr, size_t size, unsigned flags = 1), size, flags)
DAVIT_TYPED(MallocAsync, (T * *ptr, size_t size, DAVIT_(Stream_t) stream), size, stream)
DAVIT_TYPED(MallocPitch, (T * *ptr, size_t *pitch, size_t width, size_t height), pitch, width,
            height)
DAVIT_TYPED(HostGetDevicePointer, (T * *ptr, void *host, unsigned flags), host, flags)
template <class T>
DAVIT_CALL(MallocHost, (T * *ptr, size_t size, unsigned flags = 0),
           DAVIT_(HostAlloc)((void **)ptr, size, flags))
template <class T>
DAVIT_CALL(Memcpy, (T * to, const T *from, size_t size, DAVIT_(MemcpyKind) kind),
           DAVIT_(Memcpy)((void *)to, (const void *)from, size, kind))
#endif
