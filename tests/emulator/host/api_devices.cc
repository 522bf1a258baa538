// The runtime API's devices and their properties.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

#include "absl/strings/str_format.h"
#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/host/call.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

bool Exists(int device) { return static_cast<size_t>(device) < GetSettings().devices.size(); }

cudaDeviceProp Properties(int device) {
  const Settings& settings = GetSettings();
  const int physical = settings.devices[device];
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "Emulated GPU");
  std::memset(properties.uuid.bytes, 0xEE, sizeof properties.uuid.bytes);
  properties.uuid.bytes[0] = properties.uuid.bytes[15] = static_cast<char>(physical);
  properties.pciBusID = physical + 1;
  properties.major = settings.capability / 10;
  properties.minor = settings.capability % 10;
  properties.multiProcessorCount = settings.multiprocessors;
  properties.totalGlobalMem = settings.memory_bytes;
  properties.l2CacheSize = 16 << 10;  // tiny, as benchmarks size their data by it
  properties.sharedMemPerBlock = kDefaultSharedBytes;
  properties.sharedMemPerBlockOptin = MostSharedBytes();
  properties.reservedSharedMemPerBlock = 1024;
  properties.sharedMemPerMultiprocessor = MostSharedBytes() + properties.reservedSharedMemPerBlock;
  properties.warpSize = kLanes;
  properties.maxThreadsPerBlock = kMostThreads;
  properties.maxThreadsPerMultiProcessor = 1536;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  std::memcpy(properties.maxThreadsDim, &kLargestBlock, sizeof properties.maxThreadsDim);
  std::memcpy(properties.maxGridSize, &kLargestGrid, sizeof properties.maxGridSize);
  properties.unifiedAddressing = 1;
  return properties;
}

int Attribute(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return properties.major;
    case cudaDevAttrComputeCapabilityMinor:
      return properties.minor;
    case cudaDevAttrMultiProcessorCount:
      return properties.multiProcessorCount;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return properties.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return properties.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return properties.sharedMemPerMultiprocessor;
    case cudaDevAttrWarpSize:
      return properties.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
      return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrPciBusId:
      return properties.pciBusID;
    default:
      Fault(absl::StrFormat("cudaDeviceAttr %d is not emulated", attribute));
  }
}

cudaError_t Give(int* result, int value) {
  if (result == nullptr) return cudaErrorInvalidValue;
  *result = value;
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) { return Give(version, CUDART_VERSION); }

cudaError_t cudaRuntimeGetVersion(int* version) { return Give(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceCount(int* count) {
  // The count is set even if the call fails for want of a device.
  const cudaError_t result = Give(count, GetSettings().devices.size());
  return ApiCall([&] { return result; });
}

cudaError_t cudaGetDevice(int* device) {
  return ApiCall([&] { return Give(device, CurrentDevice()); });
}

cudaError_t cudaSetDevice(int device) {
  return ApiCall([&] {
    if (!Exists(device)) return cudaErrorInvalidDevice;
    CurrentDevice() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return ApiCall([&] {
    if (!Exists(device)) return cudaErrorInvalidDevice;
    if (properties == nullptr) return cudaErrorInvalidValue;
    *properties = Properties(device);
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return ApiCall([&] {
    if (!Exists(device)) return cudaErrorInvalidDevice;
    return Give(value, Attribute(Properties(device), attribute));
  });
}

}  // extern "C"
}  // namespace chorus::emulator
