// Memory in three dimensions, and arrays. Part of api.h.
//
// An array is ordinary device memory without padding, so textures work alike on every device.

typedef struct DAVIT_(Extent) {
  size_t width, height, depth;
} DAVIT_(Extent);
typedef struct DAVIT_(Pos) {
  size_t x, y, z;
} DAVIT_(Pos);
typedef struct DAVIT_(PitchedPtr) {
  void *ptr;
  size_t pitch, xsize, ysize;
} DAVIT_(PitchedPtr);

typedef enum DAVIT_(ChannelFormatKind) {
  DAVIT_(ChannelFormatKindSigned),
  DAVIT_(ChannelFormatKindUnsigned),
  DAVIT_(ChannelFormatKindFloat),
  DAVIT_(ChannelFormatKindNone)
} DAVIT_(ChannelFormatKind);
typedef struct DAVIT_(ChannelFormatDesc) {
  int x, y, z, w;
  DAVIT_(ChannelFormatKind) f;
} DAVIT_(ChannelFormatDesc);

typedef struct DAVIT_(Array) {
  DAVIT_(PitchedPtr) memory;
  DAVIT_(Extent) extent;
  DAVIT_(ChannelFormatDesc) format;
} DAVIT_(Array), *DAVIT_(Array_t);
typedef const DAVIT_(Array) * DAVIT_(Array_const_t);
enum { DAVIT_(ArrayDefault) };

typedef struct DAVIT_(Memcpy3DParms) {
  DAVIT_(Array_t) srcArray;
  DAVIT_(Pos) srcPos;
  DAVIT_(PitchedPtr) srcPtr;
  DAVIT_(Array_t) dstArray;
  DAVIT_(Pos) dstPos;
  DAVIT_(PitchedPtr) dstPtr;
  DAVIT_(Extent) extent;
  DAVIT_(MemcpyKind) kind;
} DAVIT_(Memcpy3DParms);

#define DAVIT_MAKER(T, name, parameters, ...)                                                      \
  DAVIT_INLINE DAVIT_(T)                                                                           \
  name parameters {                                                                                \
    DAVIT_(T) made = {__VA_ARGS__};                                                                \
    return made;                                                                                   \
  }
#define DAVIT_MAKE(T) DAVIT_MAKE_NAMED(DAVIT_(T))
#define DAVIT_MAKE_NAMED(name) DAVIT_JOIN(make_, name)
#define DAVIT_JOIN(first, second) first##second
DAVIT_MAKER(Extent, DAVIT_MAKE(Extent), (size_t width, size_t height, size_t depth), width, height,
            depth)
DAVIT_MAKER(Pos, DAVIT_MAKE(Pos), (size_t x, size_t y, size_t z), x, y, z)
DAVIT_MAKER(PitchedPtr, DAVIT_MAKE(PitchedPtr),
            (void *ptr, size_t pitch, size_t width, size_t height), ptr, pitch, width, height)
DAVIT_MAKER(ChannelFormatDesc, DAVIT_(CreateChannelDesc),
            (int x, int y, int z, int w, DAVIT_(ChannelFormatKind) kind), x, y, z, w, kind)

DAVIT_INLINE size_t DAVIT_(_texel_bytes)(const DAVIT_(ChannelFormatDesc) * format) {
  return (size_t)(format->x + format->y + format->z + format->w) / 8;
}

DAVIT_INLINE DAVIT_(Error_t) DAVIT_(Malloc3D)(DAVIT_(PitchedPtr) * memory, DAVIT_(Extent) extent) {
  size_t rows;
  DAVIT_TRY(DAVIT_IF(memory && !__builtin_mul_overflow(extent.height, extent.depth, &rows), 0));
  memory->xsize = extent.width, memory->ysize = extent.height;
  return DAVIT_(MallocPitch)(&memory->ptr, &memory->pitch, extent.width, rows);
}

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(Malloc3DArray)(DAVIT_(Array_t) * array, const DAVIT_(ChannelFormatDesc) * format,
                          DAVIT_(Extent) extent, unsigned flags DAVIT_OR(0)) {
  DAVIT_(Array) made;
  DAVIT_TRY(DAVIT_IF(array && format && !flags && extent.width &&
                         (extent.width | extent.height | extent.depth) < 1 << 20,
                     0));
  extent.height += !extent.height, extent.depth += !extent.depth;
  made.extent = extent, made.format = *format;
  made.memory = DAVIT_MAKE(PitchedPtr)(NULL, extent.width * DAVIT_(_texel_bytes)(format),
                                       extent.width, extent.height);
  DAVIT_TRY(DAVIT_(Malloc)(&made.memory.ptr, made.memory.pitch * extent.height * extent.depth));
  int error = DAVIT_(MallocHost)((void **)array, sizeof made);
  if (error)
    DAVIT_(Free)(made.memory.ptr);
  else
    **array = made;
  return (DAVIT_(Error_t))error;
}
DAVIT_CALL(MallocArray,
           (DAVIT_(Array_t) * array, const DAVIT_(ChannelFormatDesc) * format, size_t width,
            size_t height DAVIT_OR(0), unsigned flags DAVIT_OR(0)),
           DAVIT_(Malloc3DArray)(array, format, DAVIT_MAKE(Extent)(width, height, 0), flags))
DAVIT_INLINE DAVIT_(Error_t) DAVIT_(FreeArray)(DAVIT_(Array_t) array) {
  if (array) DAVIT_TRY(DAVIT_(Free)(array->memory.ptr));
  return DAVIT_(FreeHost)(array);
}

// Along x, an array counts elements and other memory bytes.
DAVIT_INLINE char *DAVIT_(_corner)(DAVIT_(PitchedPtr) * memory, DAVIT_(Array_t) array,
                                   DAVIT_(Pos) at) {
  if (array) *memory = array->memory, at.x *= DAVIT_(_texel_bytes)(&array->format);
  return (char *)memory->ptr + (at.z * memory->ysize + at.y) * memory->pitch + at.x;
}

DAVIT_INLINE int DAVIT_(_copy_volume)(const DAVIT_(Memcpy3DParms) * copy, DAVIT_(Stream_t) stream,
                                      int waits) {
  DAVIT_TRY(DAVIT_IF(copy, 0));
  DAVIT_(PitchedPtr) to = copy->dstPtr, from = copy->srcPtr;
  DAVIT_(Array_t) array = copy->dstArray ? copy->dstArray : copy->srcArray;
  char *first = DAVIT_(_corner)(&to, copy->dstArray, copy->dstPos),
       *source = DAVIT_(_corner)(&from, copy->srcArray, copy->srcPos);
  struct __davit_repeat axes[] = {
      {copy->extent.height, to.pitch, from.pitch},
      {copy->extent.depth, to.pitch * to.ysize, from.pitch * from.ysize}};
  size_t width = copy->extent.width * (array ? DAVIT_(_texel_bytes)(&array->format) : 1);
  return __davit_copy(first, source, width, axes, copy->extent.depth == 1 ? 1 : 2, copy->kind,
                      stream, waits);
}

DAVIT_INLINE int DAVIT_(_fill_volume)(DAVIT_(PitchedPtr) to, int byte, DAVIT_(Extent) extent,
                                      DAVIT_(Stream_t) stream, int waits) {
  struct __davit_repeat axes[] = {{extent.height, to.pitch, to.pitch},
                                  {extent.depth, to.pitch * to.ysize, to.pitch * to.ysize}};
  return __davit_fill(to.ptr, byte, extent.width, axes, extent.depth == 1 ? 1 : 2, stream, waits);
}

#define DAVIT_IN_ARRAY(array, x, y)                                                                \
  ((char *)(array)->memory.ptr + (y) * (array)->memory.pitch + (x))
DAVIT_TWINS(Memcpy3D, (const DAVIT_(Memcpy3DParms) * copy), DAVIT_(_copy_volume), copy)
DAVIT_TWINS(Memset3D, (DAVIT_(PitchedPtr) to, int byte, DAVIT_(Extent) extent),
            DAVIT_(_fill_volume), to, byte, extent)
DAVIT_TWINS(MemcpyToArray,
            (DAVIT_(Array_t) to, size_t x, size_t y, const void *from, size_t size,
             DAVIT_(MemcpyKind) kind),
            __davit_copy, DAVIT_IN_ARRAY(to, x, y), from, size, NULL, 0, kind)
DAVIT_TWINS(Memcpy2DToArray,
            (DAVIT_(Array_t) to, size_t x, size_t y, const void *from, size_t pitch, size_t width,
             size_t height, DAVIT_(MemcpyKind) kind),
            DAVIT_(_copy_rows), DAVIT_IN_ARRAY(to, x, y), to->memory.pitch, from, pitch, width,
            height, kind)
DAVIT_TWINS(Memcpy2DFromArray,
            (void *to, size_t pitch, DAVIT_(Array_const_t) from, size_t x, size_t y, size_t width,
             size_t height, DAVIT_(MemcpyKind) kind),
            DAVIT_(_copy_rows), to, pitch, DAVIT_IN_ARRAY(from, x, y), from->memory.pitch, width,
            height, kind)
