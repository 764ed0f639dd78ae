// Texture objects. One is the device's address of a __davit_texture. Part of api.h.

typedef unsigned long long DAVIT_(TextureObject_t);
typedef enum DAVIT_(TextureAddressMode) {
  DAVIT_(AddressModeWrap),
  DAVIT_(AddressModeClamp),
  DAVIT_(AddressModeMirror),
  DAVIT_(AddressModeBorder)
} DAVIT_(TextureAddressMode);
typedef enum DAVIT_(TextureFilterMode) {
  DAVIT_(FilterModePoint),
  DAVIT_(FilterModeLinear)
} DAVIT_(TextureFilterMode);
typedef enum DAVIT_(TextureReadMode) {
  DAVIT_(ReadModeElementType),
  DAVIT_(ReadModeNormalizedFloat)
} DAVIT_(TextureReadMode);
typedef enum DAVIT_(ResourceType) {
  DAVIT_(ResourceTypeArray),
  DAVIT_(ResourceTypeLinear) = 2,
  DAVIT_(ResourceTypePitch2D)
} DAVIT_(ResourceType);

typedef struct DAVIT_(ResourceDesc) {
  DAVIT_(ResourceType) resType;
  union {
    struct {
      DAVIT_(Array_t) array;
    } array;
    struct {
      void *devPtr;
      DAVIT_(ChannelFormatDesc) desc;
      size_t sizeInBytes;
    } linear;
    struct {
      void *devPtr;
      DAVIT_(ChannelFormatDesc) desc;
      size_t width, height, pitchInBytes;
    } pitch2D;
  } res;
} DAVIT_(ResourceDesc);

typedef struct DAVIT_(TextureDesc) {
  DAVIT_(TextureAddressMode) addressMode[3];
  DAVIT_(TextureFilterMode) filterMode;
  DAVIT_(TextureReadMode) readMode;
  int sRGB;
  float borderColor[4];
  int normalizedCoords;
} DAVIT_(TextureDesc);

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(CreateTextureObject)(DAVIT_(TextureObject_t) * object, const DAVIT_(ResourceDesc) * from,
                                const DAVIT_(TextureDesc) * how, const void *view) {
  DAVIT_TRY(DAVIT_IF(object && from && how && !view && !how->sRGB, 0));
  int is_array = from->resType == DAVIT_(ResourceTypeArray),
      is_linear = from->resType == DAVIT_(ResourceTypeLinear);
  DAVIT_(Array_t) array = from->res.array.array;
  DAVIT_TRY(DAVIT_IF(
      array && (is_array || is_linear || from->resType == DAVIT_(ResourceTypePitch2D)), 0));
  DAVIT_(ChannelFormatDesc) format = is_array ? array->format : from->res.linear.desc;
  size_t bytes = DAVIT_(_texel_bytes)(&format);
  DAVIT_TRY(DAVIT_IF(format.x == 8 || format.x == 16 || format.x == 32, 0));
  DAVIT_(Extent)
  extent = is_array    ? array->extent
           : is_linear ? DAVIT_MAKE(Extent)(from->res.linear.sizeInBytes / bytes, 1, 1)
                       : DAVIT_MAKE(Extent)(from->res.pitch2D.width, from->res.pitch2D.height, 1);
  struct __davit_texture texture = {
      (const char *)(is_array ? array->memory.ptr : from->res.linear.devPtr),
      is_array    ? array->memory.pitch
      : is_linear ? 0
                  : from->res.pitch2D.pitchInBytes,
      {(int)extent.width, (int)extent.height, (int)extent.depth},
      {how->addressMode[0], how->addressMode[1], how->addressMode[2]},
      {how->borderColor[0], how->borderColor[1], how->borderColor[2], how->borderColor[3]},
      (int)bytes,
      format.x,
      format.f,
      how->filterMode,
      how->readMode,
      how->normalizedCoords};
  DAVIT_TRY(DAVIT_(Malloc)((void **)object, sizeof texture));
  return DAVIT_(Memcpy)((void *)*object, (const void *)&texture, sizeof texture,
                        DAVIT_(MemcpyHostToDevice));
}
DAVIT_CALL(DestroyTextureObject, (DAVIT_(TextureObject_t) object), DAVIT_(Free)((void *)object))

#ifdef __cplusplus
template <class T> DAVIT_INLINE DAVIT_(ChannelFormatDesc) DAVIT_(CreateChannelDesc)() {
  typedef typename __davit_texel<T>::Channel Channel;
  const int bits = 8 * sizeof(Channel), count = sizeof(T) / sizeof(Channel);
  return {bits, count > 1 ? bits : 0, count > 2 ? bits : 0, count > 3 ? bits : 0,
          (Channel)0.5 != 0 ? DAVIT_(ChannelFormatKindFloat)
          : (Channel)-1 < 1 ? DAVIT_(ChannelFormatKindSigned)
                            : DAVIT_(ChannelFormatKindUnsigned)};
}
#endif
