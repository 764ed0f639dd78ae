// Launching and describing kernels. Part of api.h.

#ifdef __CUDA_ARCH_LIST__
#define DAVIT_ARCHITECTURES __CUDA_ARCH_LIST__
#else
#define DAVIT_ARCHITECTURES 700
#endif

typedef struct DAVIT_(FuncAttributes) {
  int maxThreadsPerBlock, maxDynamicSharedSizeBytes;
  // Davit does not know these, and makes them 0.
  size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
  int numRegs;
  // The architecture that the kernel was compiled for, and the device's.
  int ptxVersion, binaryVersion;
} DAVIT_(FuncAttributes);

typedef enum DAVIT_(FuncAttribute) {
  DAVIT_(FuncAttributeMaxDynamicSharedMemorySize) = 8,
  DAVIT_(FuncAttributePreferredSharedMemoryCarveout) = 9
} DAVIT_(FuncAttribute);

typedef enum DAVIT_(FuncCache) {
  DAVIT_(FuncCachePreferNone),
  DAVIT_(FuncCachePreferShared),
  DAVIT_(FuncCachePreferL1),
  DAVIT_(FuncCachePreferEqual)
} DAVIT_(FuncCache);

typedef enum DAVIT_(SharedMemConfig) {
  DAVIT_(SharedMemBankSizeDefault),
  DAVIT_(SharedMemBankSizeFourByte),
  DAVIT_(SharedMemBankSizeEightByte)
} DAVIT_(SharedMemConfig);
enum {
  DAVIT_(SharedmemCarveoutDefault) = -1,
  DAVIT_(SharedmemCarveoutMaxL1),
  DAVIT_(SharedmemCarveoutMaxShared) = 100
};

// The second only allows a launch to start early, which it never does.
typedef enum DAVIT_(LaunchAttributeID) {
  DAVIT_(LaunchAttributeCooperative) = 2,
  DAVIT_(LaunchAttributeProgrammaticStreamSerialization) = 6
} DAVIT_(LaunchAttributeID);
typedef struct DAVIT_(LaunchAttribute) {
  DAVIT_(LaunchAttributeID) id;
  union {
    int cooperative, programmaticStreamSerializationAllowed;
  } val;
} DAVIT_(LaunchAttribute);
typedef struct DAVIT_(LaunchConfig_t) {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  DAVIT_(Stream_t) stream;
  DAVIT_(LaunchAttribute) * attrs;
  unsigned numAttrs;
} DAVIT_(LaunchConfig_t);

// A kernel's stub calls this by its symbol.
#ifdef DAVIT_HAS_KERNELS
static __attribute__((used)) DAVIT_(Error_t)
    DAVIT_(LaunchKernel)(const void *, dim3, dim3, void **, size_t,
                         DAVIT_(Stream_t)) __asm__(DAVIT_PREFIX "LaunchKernel");
#endif
DAVIT_CALL(LaunchKernel,
           (const void *kernel, dim3 grid, dim3 block, void **args, size_t shared DAVIT_OR(0),
            DAVIT_STREAM),
           __davit_launch(kernel, grid, block, args, shared, __davit_stream(stream)))

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(FuncGetAttributes)(DAVIT_(FuncAttributes) * found, const void *kernel) {
  DAVIT_TRY(DAVIT_IF(found, 0));
  memset(found, 0, sizeof *found);
  int device, major, minor;
  DAVIT_TRY(__davit_get_device(&device));
  DAVIT_TRY(__davit_attribute(&major, DAVIT_(DevAttrComputeCapabilityMajor), device));
  DAVIT_TRY(__davit_attribute(&minor, DAVIT_(DevAttrComputeCapabilityMinor), device));
  found->binaryVersion = found->ptxVersion = 10 * major + minor;
  static const int compiled[] = {DAVIT_ARCHITECTURES};
  for (size_t i = 0; i < sizeof compiled / sizeof *compiled; i++)
    if (compiled[i] <= 10 * found->binaryVersion) found->ptxVersion = compiled[i] / 10;
  return (DAVIT_(Error_t))__davit_kernel_limits(&found->maxThreadsPerBlock,
                                                &found->maxDynamicSharedSizeBytes, kernel);
}

// Preferences about caches are hints, which are only checked.
DAVIT_CALL(DeviceSetCacheConfig, (DAVIT_(FuncCache) wish), DAVIT_IF((unsigned)wish < 4, 0))
DAVIT_CALL(DeviceSetSharedMemConfig, (DAVIT_(SharedMemConfig) wish),
           DAVIT_IF((unsigned)wish < 3, 0))
DAVIT_CALL(DeviceGetSharedMemConfig, (DAVIT_(SharedMemConfig) * found),
           DAVIT_IF(found, (*found = DAVIT_(SharedMemBankSizeFourByte), 0)))

DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(FuncSetCacheConfig)(const void *kernel, DAVIT_(FuncCache) wish) {
  DAVIT_(FuncAttributes) found;
  DAVIT_TRY(DAVIT_(DeviceSetCacheConfig)(wish));
  return DAVIT_(FuncGetAttributes)(&found, kernel);
}

DAVIT_CALL(FuncSetAttribute, (const void *kernel, DAVIT_(FuncAttribute) which, int value),
           which == DAVIT_(FuncAttributeMaxDynamicSharedMemorySize)
               ? __davit_kernel_grant(kernel, (unsigned)value)
               : DAVIT_IF(which == DAVIT_(FuncAttributePreferredSharedMemoryCarveout),
                          DAVIT_(FuncSetCacheConfig)(kernel, DAVIT_(FuncCachePreferShared))))

// An upper bound: it leaves out registers and static shared memory.
DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(OccupancyMaxActiveBlocksPerMultiprocessor)(int *blocks, const void *kernel, int threads,
                                                      size_t shared) {
  DAVIT_(FuncAttributes) found;
  int device, most_threads, most_shared;
  DAVIT_TRY(DAVIT_IF(blocks && threads > 0, DAVIT_(FuncGetAttributes)(&found, kernel)));
  DAVIT_TRY(__davit_get_device(&device));
  DAVIT_TRY(__davit_attribute(blocks, DAVIT_(DevAttrMaxBlocksPerMultiprocessor), device));
  DAVIT_TRY(__davit_attribute(&most_threads, DAVIT_(DevAttrMaxThreadsPerMultiProcessor), device));
  DAVIT_TRY(
      __davit_attribute(&most_shared, DAVIT_(DevAttrMaxSharedMemoryPerMultiprocessor), device));
  if (threads > found.maxThreadsPerBlock || shared > (size_t)found.maxDynamicSharedSizeBytes)
    *blocks = 0;
  if (*blocks > most_threads / threads) *blocks = most_threads / threads;
  if (shared && *blocks > most_shared / (long)shared) *blocks = most_shared / (int)shared;
  return DAVIT_(Success);
}

// All its blocks have to fit on the device at once.
DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(LaunchCooperativeKernel)(const void *kernel, dim3 grid, dim3 block, void **args,
                                    size_t shared DAVIT_OR(0), DAVIT_STREAM) {
  int device, units, each;
  DAVIT_TRY(DAVIT_(OccupancyMaxActiveBlocksPerMultiprocessor)(
      &each, kernel, (int)(block.x * block.y * block.z), shared));
  DAVIT_TRY(__davit_get_device(&device));
  DAVIT_TRY(__davit_attribute(&units, DAVIT_(DevAttrMultiProcessorCount), device));
  if ((uint64_t)grid.x * grid.y * grid.z > (uint64_t)units * each)
    DAVIT_TRY(__davit_fail(DAVIT_(ErrorCooperativeLaunchTooLarge)));
  return DAVIT_(LaunchKernel)(kernel, grid, block, args, shared, stream);
}

#ifdef __cplusplus
template <class T>
DAVIT_CALL(LaunchCooperativeKernel,
           (T * kernel, dim3 grid, dim3 block, void **args, size_t shared = 0, DAVIT_STREAM),
           DAVIT_(LaunchCooperativeKernel)((const void *)kernel, grid, block, args, shared, stream))
template <class... Parameters, class... Arguments>
DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(LaunchKernelEx)(const DAVIT_(LaunchConfig_t) * how, void (*kernel)(Parameters...),
                           Arguments &&...arguments) {
  return [&](Parameters... converted) {
    void *args[] = {(void *)&converted..., nullptr};
    return DAVIT_(LaunchKernel)((const void *)kernel, how->gridDim, how->blockDim, args,
                                how->dynamicSmemBytes, how->stream);
  }(static_cast<Arguments &&>(arguments)...);
}
template <class T>
DAVIT_CALL(LaunchKernel,
           (T * kernel, dim3 grid, dim3 block, void **args, size_t shared = 0, DAVIT_STREAM),
           __davit_launch((const void *)kernel, grid, block, args, shared, __davit_stream(stream)))
template <class T>
DAVIT_CALL(FuncGetAttributes, (DAVIT_(FuncAttributes) * found, T *kernel),
           DAVIT_(FuncGetAttributes)(found, (const void *)kernel))
template <class T>
DAVIT_CALL(FuncSetCacheConfig, (T * kernel, DAVIT_(FuncCache) wish),
           DAVIT_(FuncSetCacheConfig)((const void *)kernel, wish))
template <class T>
DAVIT_CALL(FuncSetAttribute, (T * kernel, DAVIT_(FuncAttribute) which, int value),
           DAVIT_(FuncSetAttribute)((const void *)kernel, which, value))
template <class T>
DAVIT_CALL(OccupancyMaxActiveBlocksPerMultiprocessor,
           (int *blocks, T *kernel, int threads, size_t shared),
           DAVIT_(OccupancyMaxActiveBlocksPerMultiprocessor)(blocks, (const void *)kernel, threads,
                                                             shared))

// The largest block that fits, with the dynamic shared memory that `shared` gives for its size.
template <class T, class Function>
DAVIT_INLINE DAVIT_(Error_t)
    DAVIT_(OccupancyMaxPotentialBlockSizeVariableSMem)(int *blocks, int *threads, T kernel,
                                                       Function shared, int limit = 0) {
  DAVIT_(FuncAttributes) found;
  int device, units;
  DAVIT_TRY(DAVIT_IF(blocks && threads, DAVIT_(FuncGetAttributes)(&found, kernel)));
  *threads = limit > 0 && limit < found.maxThreadsPerBlock ? limit : found.maxThreadsPerBlock;
  while (*threads > 32 && (size_t)shared(*threads) > (size_t)found.maxDynamicSharedSizeBytes)
    *threads = (*threads - 1) / 32 * 32;
  DAVIT_TRY(DAVIT_(OccupancyMaxActiveBlocksPerMultiprocessor)(blocks, kernel, *threads,
                                                              shared(*threads)));
  DAVIT_TRY(__davit_get_device(&device));
  DAVIT_TRY(__davit_attribute(&units, DAVIT_(DevAttrMultiProcessorCount), device));
  *blocks *= units;
  return DAVIT_(Success);
}
template <class T>
DAVIT_CALL(OccupancyMaxPotentialBlockSize,
           (int *blocks, int *threads, T kernel, size_t shared = 0, int limit = 0),
           DAVIT_(OccupancyMaxPotentialBlockSizeVariableSMem)(
               blocks, threads, kernel, [=](int) { return shared; }, limit))
#endif
