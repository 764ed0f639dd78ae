// Devices. Part of api.h.

// An attribute's name and number, and the type and name of its property.
#define DAVIT_ATTRIBUTES(f, element)                                                               \
  f(MaxThreadsPerBlock, 1, int, maxThreadsPerBlock)                                                \
  element(MaxBlockDimX, 2, int, maxThreadsDim[0])                                                  \
  element(MaxBlockDimY, 3, int, maxThreadsDim[1])                                                  \
  element(MaxBlockDimZ, 4, int, maxThreadsDim[2])                                                  \
  element(MaxGridDimX, 5, int, maxGridSize[0])                                                     \
  element(MaxGridDimY, 6, int, maxGridSize[1])                                                     \
  element(MaxGridDimZ, 7, int, maxGridSize[2])                                                     \
  f(MaxSharedMemoryPerBlock, 8, size_t, sharedMemPerBlock)                                         \
  f(TotalConstantMemory, 9, size_t, totalConstMem)                                                 \
  f(WarpSize, 10, int, warpSize)                                                                   \
  f(MaxPitch, 11, size_t, memPitch)                                                                \
  f(MaxRegistersPerBlock, 12, int, regsPerBlock)                                                   \
  f(ClockRate, 13, int, clockRate)                                                                 \
  f(TextureAlignment, 14, size_t, textureAlignment)                                                \
  f(GpuOverlap, 15, int, deviceOverlap)                                                            \
  f(MultiProcessorCount, 16, int, multiProcessorCount)                                             \
  f(KernelExecTimeout, 17, int, kernelExecTimeoutEnabled)                                          \
  f(Integrated, 18, int, integrated)                                                               \
  f(CanMapHostMemory, 19, int, canMapHostMemory)                                                   \
  f(ComputeMode, 20, int, computeMode)                                                             \
  f(ConcurrentKernels, 31, int, concurrentKernels)                                                 \
  f(EccEnabled, 32, int, ECCEnabled)                                                               \
  f(PciBusId, 33, int, pciBusID)                                                                   \
  f(PciDeviceId, 34, int, pciDeviceID)                                                             \
  f(TccDriver, 35, int, tccDriver)                                                                 \
  f(MemoryClockRate, 36, int, memoryClockRate)                                                     \
  f(GlobalMemoryBusWidth, 37, int, memoryBusWidth)                                                 \
  f(L2CacheSize, 38, int, l2CacheSize)                                                             \
  f(MaxThreadsPerMultiProcessor, 39, int, maxThreadsPerMultiProcessor)                             \
  f(AsyncEngineCount, 40, int, asyncEngineCount)                                                   \
  f(UnifiedAddressing, 41, int, unifiedAddressing)                                                 \
  f(PciDomainId, 50, int, pciDomainID)                                                             \
  f(ComputeCapabilityMajor, 75, int, major)                                                        \
  f(ComputeCapabilityMinor, 76, int, minor)                                                        \
  f(StreamPrioritiesSupported, 78, int, streamPrioritiesSupported)                                 \
  f(MaxSharedMemoryPerMultiprocessor, 81, size_t, sharedMemPerMultiprocessor)                      \
  f(MaxRegistersPerMultiprocessor, 82, int, regsPerMultiprocessor)                                 \
  f(ManagedMemory, 83, int, managedMemory)                                                         \
  f(IsMultiGpuBoard, 84, int, isMultiGpuBoard)                                                     \
  f(PageableMemoryAccess, 88, int, pageableMemoryAccess)                                           \
  f(ConcurrentManagedAccess, 89, int, concurrentManagedAccess)                                     \
  f(ComputePreemptionSupported, 90, int, computePreemptionSupported)                               \
  f(CanUseHostPointerForRegisteredMem, 91, int, canUseHostPointerForRegisteredMem)                 \
  f(CooperativeLaunch, 95, int, cooperativeLaunch)                                                 \
  f(MaxSharedMemoryPerBlockOptin, 97, size_t, sharedMemPerBlockOptin)                              \
  f(HostRegisterSupported, 99, int, hostRegisterSupported)                                         \
  f(MaxBlocksPerMultiprocessor, 106, int, maxBlocksPerMultiProcessor)                              \
  f(ReservedSharedMemoryPerBlock, 111, size_t, reservedSharedMemPerBlock)                          \
  f(MaxPersistingL2CacheSize, 108, int, persistingL2CacheMaxSize)                                  \
  f(GlobalL1CacheSupported, 79, int, globalL1CacheSupported)                                       \
  f(LocalL1CacheSupported, 80, int, localL1CacheSupported)                                         \
  f(HostNativeAtomicSupported, 86, int, hostNativeAtomicSupported)                                 \
  f(DirectManagedMemAccessFromHost, 101, int, directManagedMemAccessFromHost)                      \
  f(TexturePitchAlignment, 51, size_t, texturePitchAlignment)                                      \
  f(MemoryPoolsSupported, 115, int, memoryPoolsSupported)

#define DAVIT_ATTRIBUTE_NUMBER(name, number, T, property) DAVIT_ATTRIBUTE_NAMES(name, number)
#define DAVIT_ATTRIBUTE_MEMBER(name, number, T, property) T property;
#define DAVIT_ATTRIBUTE_NOTHING(name, number, T, property)
#define DAVIT_ATTRIBUTE_READ(name, number, T, property)                                            \
  DAVIT_TRY(__davit_attribute(&value, number, device));                                            \
  prop->property = (T)value;

typedef enum DAVIT_(DeviceAttr) {
  DAVIT_ATTRIBUTES(DAVIT_ATTRIBUTE_NUMBER, DAVIT_ATTRIBUTE_NUMBER)
} DAVIT_(DeviceAttr);

typedef struct DAVIT_PROPERTIES {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem;
  int maxThreadsDim[3], maxGridSize[3];
  DAVIT_ATTRIBUTES(DAVIT_ATTRIBUTE_MEMBER, DAVIT_ATTRIBUTE_NOTHING)
  // Davit has none of these, so they are 0.
  int maxTexture1D, maxTexture2D[2], maxTexture3D[3], maxTexture1DLayered[2];
  int maxTexture2DLayered[3], surfaceAlignment, cooperativeMultiDeviceLaunch;
} DAVIT_(DeviceProp_t);

typedef enum DAVIT_(ComputeMode) {
  DAVIT_(ComputeModeDefault),
  DAVIT_(ComputeModeExclusive),
  DAVIT_(ComputeModeProhibited),
  DAVIT_(ComputeModeExclusiveProcess)
} DAVIT_(ComputeMode);

typedef enum DAVIT_(Limit) {
  DAVIT_(LimitStackSize),
  DAVIT_(LimitPrintfFifoSize),
  DAVIT_(LimitMallocHeapSize)
} DAVIT_(Limit);

enum {
  DAVIT_(CpuDeviceId) = -1,
  DAVIT_(InvalidDeviceId) = -2,
  DAVIT_(DeviceScheduleAuto) = 0,
  DAVIT_(DeviceScheduleSpin) = 1,
  DAVIT_(DeviceScheduleYield) = 2,
  DAVIT_(DeviceScheduleBlockingSync) = 4,
  DAVIT_(DeviceBlockingSync) = 4,
  DAVIT_(DeviceMapHost) = 8,
  DAVIT_(DeviceLmemResizeToMax) = 16
};

DAVIT_CALL(GetDeviceCount, (int *count), __davit_device_count(count))
DAVIT_CALL(GetDevice, (int *device), __davit_get_device(device))
DAVIT_CALL(SetDevice, (int device), __davit_set_device(device))
DAVIT_CALL(DeviceSynchronize, (void), __davit_synchronize())
DAVIT_CALL(ThreadSynchronize, (void), __davit_synchronize())
DAVIT_CALL(DeviceReset, (void), __davit_reset())
DAVIT_CALL(ThreadExit, (void), __davit_reset())
DAVIT_CALL(MemGetInfo, (size_t *free_bytes, size_t *total), __davit_memory_info(free_bytes, total))
DAVIT_CALL(DeviceGetAttribute, (int *value, DAVIT_(DeviceAttr) which, int device),
           __davit_attribute(value, which, device))
DAVIT_CALL(DeviceGetLimit, (size_t *value, DAVIT_(Limit) which), __davit_get_limit(value, which))
DAVIT_CALL(DeviceSetLimit, (DAVIT_(Limit) which, size_t value), __davit_set_limit(which, value))
DAVIT_CALL(DeviceCanAccessPeer, (int *can, int device, int peer),
           __davit_can_access_peer(can, device, peer))
DAVIT_CALL(DeviceEnablePeerAccess, (int peer, unsigned flags),
           DAVIT_IF(!flags, __davit_access_peer(peer, 1)))
DAVIT_CALL(DeviceDisablePeerAccess, (int peer), __davit_access_peer(peer, 0))
// The version of the API that these headers follow.
DAVIT_CALL(RuntimeGetVersion, (int *version), DAVIT_IF(version, (*version = 12000, 0)))
DAVIT_CALL(DriverGetVersion, (int *version), DAVIT_(RuntimeGetVersion)(version))
DAVIT_CALL(SetDeviceFlags, (unsigned flags), DAVIT_IF(flags < 32, __davit_set_device_flags(flags)))

DAVIT_INLINE DAVIT_(Error_t) DAVIT_(GetDeviceProperties)(DAVIT_(DeviceProp_t) * prop, int device) {
  int value;
  DAVIT_TRY(DAVIT_IF(prop, __davit_attribute(&value, DAVIT_(DevAttrWarpSize), device)));
  memset(prop, 0, sizeof *prop);
  DAVIT_TRY(__davit_identity(prop->name, &prop->totalGlobalMem, device));
  DAVIT_ATTRIBUTES(DAVIT_ATTRIBUTE_READ, DAVIT_ATTRIBUTE_READ)
  __builtin_snprintf(prop->gcnArchName, sizeof prop->gcnArchName, "sm_%d%d", prop->major, prop->minor);
  return DAVIT_(Success);
}

// The first device with the memory and the revision that are asked for, or else the first of all.
DAVIT_INLINE DAVIT_(Error_t) DAVIT_(ChooseDevice)(int *device, const DAVIT_(DeviceProp_t) * least) {
  int count;
  DAVIT_TRY(DAVIT_IF(device && least, __davit_device_count(&count)));
  for (*device = 0; count--;) {
    DAVIT_(DeviceProp_t) has;
    DAVIT_TRY(DAVIT_(GetDeviceProperties)(&has, count));
    if (has.totalGlobalMem >= least->totalGlobalMem &&
        10 * has.major + has.minor >= 10 * least->major + least->minor)
      *device = count;
  }
  return DAVIT_(Success);
}
