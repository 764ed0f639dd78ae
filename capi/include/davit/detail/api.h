// The runtime API, included once for each prefix. The includer defines:
//   DAVIT_(name)                          the name with its prefix
//   DAVIT_PREFIX                          the prefix, as a string
//   DAVIT_ATTRIBUTE_NAMES(name, number)   the enumerators for a device attribute
//   DAVIT_PROPERTIES                      the tag of the struct of device properties

// Defines a function from the expression that gives its error number.
#define DAVIT_CALL(name, parameters, ...)                                                          \
  DAVIT_INLINE DAVIT_(Error_t) DAVIT_(name) parameters { return (DAVIT_(Error_t))(__VA_ARGS__); }
// Fails, unless the condition holds.
#define DAVIT_IF(condition, ...) ((condition) ? (int)(__VA_ARGS__) : __davit_fail(1))
// Returns any error from the function that it is in.
#define DAVIT_TRY(...)                                                                             \
  do {                                                                                             \
    int __error = (__VA_ARGS__);                                                                   \
    if (__error) return (DAVIT_(Error_t))__error;                                                  \
  } while (0)
#define DAVIT_STREAM DAVIT_(Stream_t) stream DAVIT_OR(0)

#include "api_errors.h"

#include "api_devices.h"

#include "api_streams.h"

#include "api_memory.h"

#include "api_volumes.h"

#include "api_textures.h"

#include "api_kernels.h"

#undef DAVIT_
#undef DAVIT_PREFIX
#undef DAVIT_ATTRIBUTE_NAMES
#undef DAVIT_PROPERTIES
