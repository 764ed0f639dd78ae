// The part of NVML that programs use to print a device's clocks, answered from its attributes.
#pragma once
#if __has_include_next(<nvml.h>)
#include_next <nvml.h>
#else
#include <stdio.h>

#include "cuda_runtime.h"

typedef enum {
  NVML_SUCCESS,
  NVML_ERROR_UNINITIALIZED,
  NVML_ERROR_INVALID_ARGUMENT,
  NVML_ERROR_NOT_FOUND = 6
} nvmlReturn_t;
typedef enum { NVML_CLOCK_GRAPHICS, NVML_CLOCK_SM, NVML_CLOCK_MEM } nvmlClockType_t;
typedef struct {
  int number;
} nvmlDevice_t;

DAVIT_INLINE const char *nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_SUCCESS               ? "Success"
         : result == NVML_ERROR_UNINITIALIZED ? "Uninitialized"
         : result == NVML_ERROR_NOT_FOUND     ? "Not Found"
                                              : "Invalid Argument";
}

DAVIT_INLINE nvmlReturn_t nvmlInit(void) {
  int count;
  return cudaGetDeviceCount(&count) ? NVML_ERROR_UNINITIALIZED : NVML_SUCCESS;
}
DAVIT_INLINE nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

DAVIT_INLINE nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *device) {
  unsigned domain, bus, slot;
  cudaDeviceProp found;
  if (!address || !device || sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3)
    return NVML_ERROR_INVALID_ARGUMENT;
  for (device->number = 0; !cudaGetDeviceProperties(&found, device->number); device->number++)
    if (found.pciDomainID == (int)domain && found.pciBusID == (int)bus &&
        found.pciDeviceID == (int)slot)
      return NVML_SUCCESS;
  return NVML_ERROR_NOT_FOUND;
}

DAVIT_INLINE nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock,
                                                 unsigned *megahertz) {
  int kilohertz;
  cudaDeviceAttr which =
      clock == NVML_CLOCK_MEM ? cudaDevAttrMemoryClockRate : cudaDevAttrClockRate;
  if (!megahertz || cudaDeviceGetAttribute(&kilohertz, which, device.number))
    return NVML_ERROR_INVALID_ARGUMENT;
  *megahertz = (unsigned)kilohertz / 1000;
  return NVML_SUCCESS;
}
#endif
