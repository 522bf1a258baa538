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
  std::optional<CudaOptions> gpu;  // the options that the GPU back end was created with
  // The kernel choices, which a GPU back end applies at its next Reserve.
  std::shared_ptr<cuda::KernelChoices> choices = std::make_shared<cuda::KernelChoices>();
  int host_threads = 1;  // this rank's share of the cores
  bool deterministic = true;
  bool bf16_products = false;  // on a GPU, only recorded for a later run on the CPU
  std::string why_no_gpu;      // if `--device auto` found none
};

// Collective. All ranks get the same kind of device and the same arithmetic, or the same error.
absl::StatusOr<Device> OpenDevice(const SessionOptions& options, World& world, Console& console);

inline const char* Bf16ProductsFlag(bool enabled) {
  return enabled ? "--bf16-products" : "--no-bf16-products";
}

// Memory use as the system reports it: the whole GPU's, or this process's peak resident size.
int64_t MeasureUsedBytes(const Device& device);

}  // namespace chorus
