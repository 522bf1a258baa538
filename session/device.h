// Chooses this rank's device, and starts its back end.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "parallel/world.h"
#include "runtime/backend.h"
#include "runtime/cuda/cuda_backend.h"
#include "session/options.h"
#include "util/console.h"

namespace chorus {

struct Device {
  std::unique_ptr<Backend> backend;
  bool is_gpu = false;
  std::optional<CudaOptions> gpu;  // that the back end was made with
  // What a GPU's back end takes at its next Reserve.
  std::shared_ptr<cuda::KernelChoices> choices = std::make_shared<cuda::KernelChoices>();
  bool deterministic = true;
  bool bf16_products = false;  // the job's setting, which a GPU only passes on to a later run
  std::string why_no_gpu;      // if `--device auto` found none
};

// Collective. All ranks get the same kind of device and the same arithmetic, or the same error.
absl::StatusOr<Device> OpenDevice(const SessionOptions& options, World& world, Console& console);

inline const char* Bf16ProductsFlag(bool enabled) {
  return enabled ? "--bf16-products" : "--no-bf16-products";
}

// What the system reports: all that is in use on the GPU, or the most that this process has had
// resident.
int64_t MeasureUsedBytes(const Device& device);

}  // namespace chorus
