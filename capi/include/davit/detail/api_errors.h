// Errors, with NVIDIA's numbers. Those that Davit returns also have NVIDIA's texts. Part of api.h.

#define DAVIT_ERRORS(f)                                                                            \
  f(Success, 0, "no error")                                                                        \
  f(ErrorInvalidValue, 1, "invalid argument")                                                      \
  f(ErrorMemoryAllocation, 2, "out of memory")                                                     \
  f(ErrorInitializationError, 3, "initialization error")                                           \
  f(ErrorCudartUnloading, 4, "driver shutting down")                                               \
  f(ErrorProfilerDisabled, 5, "profiler disabled")                                                 \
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
  f(ErrorInvalidTexture, 18, "invalid texture")                                                    \
  f(ErrorInvalidTextureBinding, 19, "invalid texture binding")                                     \
  f(ErrorInvalidChannelDescriptor, 20, "invalid channel descriptor")                               \
  f(ErrorAddressOfConstant, 22, "address of constant")                                             \
  f(ErrorTextureFetchFailed, 23, "texture fetch failed")                                           \
  f(ErrorTextureNotBound, 24, "texture not bound")                                                 \
  f(ErrorSynchronizationError, 25, "synchronization error")                                        \
  f(ErrorInvalidFilterSetting, 26, "invalid filter setting")                                       \
  f(ErrorInvalidNormSetting, 27, "invalid norm setting")                                           \
  f(ErrorMixedDeviceExecution, 28, "mixed device execution")                                       \
  f(ErrorNotYetImplemented, 31, "not yet implemented")                                             \
  f(ErrorMemoryValueTooLarge, 32, "memory value too large")                                        \
  f(ErrorStubLibrary, 34, "stub library")                                                          \
  f(ErrorCallRequiresNewerDriver, 36, "call requires newer driver")                                \
  f(ErrorInvalidSurface, 37, "invalid surface")                                                    \
  f(ErrorDuplicateVariableName, 43, "duplicate variable name")                                     \
  f(ErrorDuplicateTextureName, 44, "duplicate texture name")                                       \
  f(ErrorDuplicateSurfaceName, 45, "duplicate surface name")                                       \
  f(ErrorIncompatibleDriverContext, 49, "incompatible driver context")                             \
  f(ErrorPriorLaunchFailure, 53, "prior launch failure")                                           \
  f(ErrorLaunchMaxDepthExceeded, 65, "launch max depth exceeded")                                  \
  f(ErrorLaunchFileScopedTex, 66, "launch file scoped tex")                                        \
  f(ErrorLaunchFileScopedSurf, 67, "launch file scoped surf")                                      \
  f(ErrorSyncDepthExceeded, 68, "sync depth exceeded")                                             \
  f(ErrorLaunchPendingCountExceeded, 69, "launch pending count exceeded")                          \
  f(ErrorDeviceNotLicensed, 102, "device not licensed")                                            \
  f(ErrorSoftwareValidityNotEstablished, 103, "software validity not established")                 \
  f(ErrorStartupFailure, 127, "startup failure")                                                   \
  f(ErrorDeviceUninitialized, 201, "device uninitialized")                                         \
  f(ErrorMapBufferObjectFailed, 205, "map buffer object failed")                                   \
  f(ErrorUnmapBufferObjectFailed, 206, "unmap buffer object failed")                               \
  f(ErrorArrayIsMapped, 207, "array is mapped")                                                    \
  f(ErrorAlreadyMapped, 208, "already mapped")                                                     \
  f(ErrorAlreadyAcquired, 210, "already acquired")                                                 \
  f(ErrorNotMapped, 211, "not mapped")                                                             \
  f(ErrorNotMappedAsArray, 212, "not mapped as array")                                             \
  f(ErrorNotMappedAsPointer, 213, "not mapped as pointer")                                         \
  f(ErrorECCUncorrectable, 214, "eccuncorrectable")                                                \
  f(ErrorDeviceAlreadyInUse, 216, "device already in use")                                         \
  f(ErrorInvalidPtx, 218, "invalid ptx")                                                           \
  f(ErrorNvlinkUncorrectable, 220, "nvlink uncorrectable")                                         \
  f(ErrorUnsupportedPtxVersion, 222, "unsupported ptx version")                                    \
  f(ErrorUnsupportedDevSideSync, 225, "unsupported dev side sync")                                 \
  f(ErrorInvalidSource, 300, "invalid source")                                                     \
  f(ErrorFileNotFound, 301, "file not found")                                                      \
  f(ErrorSharedObjectSymbolNotFound, 302, "shared object symbol not found")                        \
  f(ErrorSharedObjectInitFailed, 303, "shared object init failed")                                 \
  f(ErrorIllegalState, 401, "illegal state")                                                       \
  f(ErrorLossyQuery, 402, "lossy query")                                                           \
  f(ErrorSymbolNotFound, 500, "symbol not found")                                                  \
  f(ErrorLaunchIncompatibleTexturing, 703, "launch incompatible texturing")                        \
  f(ErrorSetOnActiveProcess, 708, "set on active process")                                         \
  f(ErrorContextIsDestroyed, 709, "context is destroyed")                                          \
  f(ErrorTooManyPeers, 711, "too many peers")                                                      \
  f(ErrorHardwareStackError, 714, "hardware stack error")                                          \
  f(ErrorIllegalInstruction, 715, "illegal instruction")                                           \
  f(ErrorMisalignedAddress, 716, "misaligned address")                                             \
  f(ErrorInvalidAddressSpace, 717, "invalid address space")                                        \
  f(ErrorInvalidPc, 718, "invalid pc")                                                             \
  f(ErrorCooperativeLaunchTooLarge, 720, "cooperative launch too large")                           \
  f(ErrorSystemNotReady, 802, "system not ready")                                                  \
  f(ErrorSystemDriverMismatch, 803, "system driver mismatch")                                      \
  f(ErrorCompatNotSupportedOnDevice, 804, "compat not supported on device")                        \
  f(ErrorStreamCaptureUnsupported, 900, "stream capture unsupported")                              \
  f(ErrorStreamCaptureInvalidated, 901, "stream capture invalidated")                              \
  f(ErrorStreamCaptureMerge, 902, "stream capture merge")                                          \
  f(ErrorStreamCaptureUnmatched, 903, "stream capture unmatched")                                  \
  f(ErrorStreamCaptureUnjoined, 904, "stream capture unjoined")                                    \
  f(ErrorStreamCaptureIsolation, 905, "stream capture isolation")                                  \
  f(ErrorStreamCaptureImplicit, 906, "stream capture implicit")                                    \
  f(ErrorCapturedEvent, 907, "captured event")                                                     \
  f(ErrorStreamCaptureWrongThread, 908, "stream capture wrong thread")                             \
  f(ErrorUnknown, 999, "unknown error")

#define DAVIT_ERROR_NUMBER(name, number, text) DAVIT_(name) = number,
#define DAVIT_ERROR_NAME(name, number, text) case number: return DAVIT_PREFIX #name;
#define DAVIT_ERROR_TEXT(name, number, text) case number: return text;

typedef enum DAVIT_(Error) { DAVIT_ERRORS(DAVIT_ERROR_NUMBER) } DAVIT_(Error), DAVIT_(Error_t);

DAVIT_INLINE __host__ __device__ const char *DAVIT_(GetErrorName)(DAVIT_(Error_t) error) {
  switch ((int)error) { DAVIT_ERRORS(DAVIT_ERROR_NAME) }
  return "unrecognized error code";
}

DAVIT_INLINE __host__ __device__ const char *DAVIT_(GetErrorString)(DAVIT_(Error_t) error) {
  switch ((int)error) { DAVIT_ERRORS(DAVIT_ERROR_TEXT) }
  return "unrecognized error code";
}

DAVIT_CALL(GetLastError, (void), __davit_last_error(1))
DAVIT_CALL(PeekAtLastError, (void), __davit_last_error(0))
