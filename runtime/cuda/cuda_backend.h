// The back end for an NVIDIA GPU. Activations have the weights' dtype.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/cuda/candidates.h"
#include "runtime/cuda/gpus.h"

namespace chorus {

struct CudaOptions {
  cuda::GpuShare share;
  DType dtype = DType::kBF16;
  bool deterministic = false;  // only the kernels that give the same bytes in any batch
  bool portable = false;       // only our portable kernels, each launched after the last has ended
  bool plain_attention = false;
  bool graphs = true;
  double timeout_seconds = 3600;                    // the longest wait for another rank
  std::function<void(std::string_view)> on_notice;  // optional
  // Ends the process. Called from another thread, when the timeout finds this one stuck inside
  // NCCL or CUDA, where no error can be returned. Optional.
  std::function<void(std::string_view)> on_stuck;
  // Read at each Reserve. Those that this process cannot run are passed over. Optional.
  std::shared_ptr<const cuda::KernelChoices> choices;
  // Hears of each op that a candidate runs, as one may leave an op to our kernel. Optional.
  std::function<void(cuda::Kernel)> on_candidate;

  bool takes_candidates() const { return !deterministic && !portable; }
};

// Makes the GPU the calling thread's current one. To go back to an earlier back end on another GPU
// is an error.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options);

}  // namespace chorus
