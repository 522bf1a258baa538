// The runtime API's kernel launches, and their limits.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/hooks.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/host/call.h"
#include "tests/emulator/host/stream.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

// A function's attributes belong to one device.
size_t& SharedLimit(const void* function) {
  static auto* const limits = new std::map<std::pair<int, const void*>, size_t>;
  return limits->try_emplace({CurrentDevice(), function}, kDefaultSharedBytes).first->second;
}

bool Fits(dim3 size, uint3 most) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

uint64_t threads_that_waited = 0;

// Whether the kernel may start before the one ahead of it has ended.
bool LaunchesEarly(const cudaLaunchConfig_t& config) {
  bool early = false;
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id != cudaLaunchAttributeProgrammaticStreamSerialization)
      Fault("of the launch attributes, only programmatic dependent launch is emulated");
    early = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
  if (early && GetSettings().capability < 90) Fault("programmatic dependent launch needs sm_90");
  return early;
}

// On the CPU, a kernel could follow any pointer.
void CheckPointers(const Kernel& kernel) {
  for (const void* pointer : kernel.pointers) {
    if (pointer == nullptr) continue;
    const Allocation* allocation = FindAllocation(pointer);
    if (allocation != nullptr &&
        (allocation->device == CurrentDevice() || allocation->device == Allocation::kPinned)) {
      continue;
    }
    const char* place = allocation != nullptr    ? "another device's memory"
                        : InDeviceArena(pointer) ? "device memory that is freed or out of bounds"
                                                 : "pageable host memory";
    Fault(absl::StrFormat("an argument of %s points to %s", KernelName(kernel.function), place));
  }
}

}  // namespace

void AwaitEarlierKernels() { ++threads_that_waited; }

cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, Kernel kernel) {
  return ApiCall([&] {
    if (config == nullptr) return cudaErrorInvalidValue;
    const bool early = LaunchesEarly(*config);
    if (kernel.function == nullptr) return cudaErrorInvalidDeviceFunction;
    Stream* stream = FindStream(config->stream);
    if (stream == nullptr || stream->device != CurrentDevice()) {
      return cudaErrorInvalidResourceHandle;
    }
    const dim3 grid = config->gridDim;
    const dim3 block = config->blockDim;
    const size_t shared_bytes = config->dynamicSmemBytes;
    if (!Fits(grid, kLargestGrid) || !Fits(block, kLargestBlock) ||
        block.x * block.y * block.z > kMostThreads) {
      return cudaErrorInvalidConfiguration;
    }
    if (shared_bytes > SharedLimit(kernel.function)) return cudaErrorInvalidValue;
    // Shared, because every launch of a graph copies its work.
    const auto run = [=, frozen = std::make_shared<const Kernel>(std::move(kernel))] {
      CheckPointers(*frozen);
      threads_that_waited = 0;
      RunGrid(*frozen, grid, block, shared_bytes);
      const uint64_t threads = uint64_t{grid.x} * grid.y * grid.z * block.x * block.y * block.z;
      if (early && threads_that_waited < threads) {
        Fault(absl::StrFormat(
            "%s is launched early, and not all its threads wait for earlier kernels",
            KernelName(frozen->function)));
      }
      return true;
    };
    return Submit(*stream, {run}, "kernel");
  });
}

// Only the version, as if the code were compiled for this very chip.
extern "C" cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*func*/) {
  return ApiCall([&] {
    *attributes = {.ptxVersion = GetSettings().capability};
    return cudaSuccess;
  });
}

extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                                        unsigned /*version*/,
                                                        unsigned long long /*flags*/,
                                                        cudaDriverEntryPointQueryResult* result) {
  if (std::string_view(symbol) != "cuTensorMapEncodeTiled" || result != nullptr)
    Fault(absl::StrFormat("this search for %s is not emulated", symbol));
  *function = reinterpret_cast<void*>(static_cast<decltype(&cuTensorMapEncodeTiled)>(EncodeTiled));
  return cudaSuccess;
}

extern "C" cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute,
                                            int value) {
  return ApiCall([&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      Fault(absl::StrFormat("cudaFuncAttribute %d is not emulated", attribute));
    }
    if (function == nullptr) return cudaErrorInvalidDeviceFunction;
    if (value < 0 || static_cast<size_t>(value) > MostSharedBytes()) return cudaErrorInvalidValue;
    SharedLimit(function) = value;
    return cudaSuccess;
  });
}

}  // namespace chorus::emulator
