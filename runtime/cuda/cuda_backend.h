// The back end for an NVIDIA GPU. Activations have the weights' dtype.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/cuda/gpus.h"

namespace chorus {

struct CudaOptions {
  cuda::GpuShare share;
  DType dtype = DType::kBF16;
  bool deterministic = false;  // our own matrix product, in place of cuBLASLt's
  bool plain_attention = false;
  bool graphs = true;
  bool chunked_scan = false;
  double timeout_seconds = 3600;                    // the longest wait for another rank
  std::function<void(std::string_view)> on_notice;  // optional
  // Ends the process. Called from another thread, when the timeout finds this one stuck inside
  // NCCL or CUDA, where no error can be returned. Optional.
  std::function<void(std::string_view)> on_stuck;
};

// Makes the GPU the calling thread's current one. To go back to an earlier back end on another GPU
// is an error.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options);

}  // namespace chorus
