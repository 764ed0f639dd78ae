// Errors, with NVIDIA's numbers and texts. Part of api.h.

#define DAVIT_ERRORS(f)                                                                            \
  f(Success, 0, "no error")                                                                        \
  f(ErrorInvalidValue, 1, "invalid argument")                                                      \
  f(ErrorMemoryAllocation, 2, "out of memory")                                                     \
  f(ErrorInitializationError, 3, "initialization error")                                           \
  f(ErrorCudartUnloading, 4, "driver shutting down")                                               \
  f(ErrorInvalidConfiguration, 9, "invalid configuration argument")                                \
  f(ErrorInvalidPitchValue, 12, "invalid pitch argument")                                          \
  f(ErrorInvalidSymbol, 13, "invalid device symbol")                                               \
  f(ErrorInvalidHostPointer, 16, "invalid host pointer")                                           \
  f(ErrorInvalidDevicePointer, 17, "invalid device pointer")                                       \
  f(ErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")                          \
  f(ErrorInsufficientDriver, 35, "CUDA driver version is insufficient for CUDA runtime version")   \
  f(ErrorDevicesUnavailable, 46, "CUDA-capable device(s) is/are busy or unavailable")              \
  f(ErrorMissingConfiguration, 52, "__global__ function call is not configured")                   \
  f(ErrorInvalidDeviceFunction, 98, "invalid device function")                                     \
  f(ErrorNoDevice, 100, "no CUDA-capable device is detected")                                      \
  f(ErrorInvalidDevice, 101, "invalid device ordinal")                                             \
  f(ErrorInvalidKernelImage, 200, "device kernel image is invalid")                                \
  f(ErrorNoKernelImageForDevice, 209, "no kernel image is available for execution on the device")  \
  f(ErrorUnsupportedLimit, 215, "limit is not supported on this architecture")                     \
  f(ErrorPeerAccessUnsupported, 217, "peer access is not supported between these two devices")     \
  f(ErrorOperatingSystem, 304, "OS call failed or operation not supported on this OS")             \
  f(ErrorInvalidResourceHandle, 400, "invalid resource handle")                                    \
  f(ErrorNotReady, 600, "device not ready")                                                        \
  f(ErrorIllegalAddress, 700, "an illegal memory access was encountered")                          \
  f(ErrorLaunchOutOfResources, 701, "too many resources requested for launch")                     \
  f(ErrorLaunchTimeout, 702, "the launch timed out and was terminated")                            \
  f(ErrorPeerAccessAlreadyEnabled, 704, "peer access is already enabled")                          \
  f(ErrorPeerAccessNotEnabled, 705, "peer access has not been enabled")                            \
  f(ErrorAssert, 710, "device-side assert triggered")                                              \
  f(ErrorHostMemoryAlreadyRegistered, 712,                                                         \
    "part or all of the requested memory range is already mapped")                                 \
  f(ErrorHostMemoryNotRegistered, 713,                                                             \
    "pointer does not correspond to a registered memory region")                                   \
  f(ErrorLaunchFailure, 719, "unspecified launch failure")                                         \
  f(ErrorNotPermitted, 800, "operation not permitted")                                             \
  f(ErrorNotSupported, 801, "operation not supported")                                             \
  f(ErrorUnknown, 999, "unknown error")

#define DAVIT_ERROR_NUMBER(name, number, text) DAVIT_(name) = number,
#define DAVIT_ERROR_NAME(name, number, text) (int)error == number ? DAVIT_PREFIX #name:
#define DAVIT_ERROR_TEXT(name, number, text) (int)error == number ? text:

typedef enum DAVIT_(Error) { DAVIT_ERRORS(DAVIT_ERROR_NUMBER) } DAVIT_(Error), DAVIT_(Error_t);

DAVIT_INLINE const char *DAVIT_(GetErrorName)(DAVIT_(Error_t) error) {
  return DAVIT_ERRORS(DAVIT_ERROR_NAME) "unrecognized error code";
}

DAVIT_INLINE const char *DAVIT_(GetErrorString)(DAVIT_(Error_t) error) {
  return DAVIT_ERRORS(DAVIT_ERROR_TEXT) "unrecognized error code";
}

DAVIT_CALL(GetLastError, (void), __davit_last_error(1))
DAVIT_CALL(PeekAtLastError, (void), __davit_last_error(0))
