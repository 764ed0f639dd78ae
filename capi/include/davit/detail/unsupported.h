// What Davit lacks, declared so that a use of it is a clear error.
#pragma once

#define __managed__                                                                                \
  _Pragma("GCC error \"Davit does not support __managed__ variables; use cudaMallocManaged\"")

#define DAVIT_NO_TEXTURES                                                                          \
  __attribute__((unavailable("Davit does not support textures or surfaces; read global memory")))

typedef uint64_t cudaTextureObject_t DAVIT_NO_TEXTURES, hipTextureObject_t DAVIT_NO_TEXTURES;
typedef uint64_t cudaSurfaceObject_t DAVIT_NO_TEXTURES, hipSurfaceObject_t DAVIT_NO_TEXTURES;
struct DAVIT_NO_TEXTURES cudaArray;
struct DAVIT_NO_TEXTURES hipArray;

#define DAVIT_TEXTURE_CALL(name)                                                                   \
  template <class T = float, class... Any> DAVIT_NO_TEXTURES __host__ __device__ T name(Any...);
DAVIT_TEXTURE_CALL(tex1Dfetch)
DAVIT_TEXTURE_CALL(tex1D)
DAVIT_TEXTURE_CALL(tex2D)
DAVIT_TEXTURE_CALL(tex3D)
