// What a back end would take of a device's memory, told without the device.
#pragma once

#include <functional>

#include "runtime/backend.h"

namespace chorus {

// Each back end fills one in from the functions that size its own allocations.
struct Footprint {
  BackendDefaults defaults;
  DType activation_dtype;
  int64_t opening_bytes = 0;   // taken as it starts
  int64_t headroom_bytes = 0;  // kept out of FreeBytes
  std::function<size_t(const MatrixShape&)> matrix_bytes;
  std::function<size_t(const KvCacheView&, int64_t slots)> kv_cache_bytes;
  std::function<absl::StatusOr<size_t>(const WorkLimits&)> reserved_bytes;
  std::function<bool(const WeightFormat&)> quantizes_inputs;  // optional
  // As BeginStep would set Batch::expanded_tokens. Optional.
  std::function<int64_t(const WorkLimits&, const StepPlan&)> expanded_tokens;
};

}  // namespace chorus
