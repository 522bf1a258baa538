// Brings all that a step's kernels need to know to the device, in one copy from pinned memory.
#pragma once

#include <vector>

#include "runtime/cuda/attention.h"
#include "runtime/cuda/graph_cache.h"

namespace chorus::cuda {

// For plans that may be replayed, every address and launch width depends only on graph_kind, so one
// graph serves them all.
class StepInputs {
 public:
  // `attention` outlives it.
  StepInputs(Launcher launcher, const WorkLimits& limits, AttentionRunner& attention)
      : launcher_(launcher), limits_(limits), attention_(attention), staging_(launcher.stream) {}

  absl::Status Allocate(DeviceMemory& memory, size_t bytes);

  Batch Send(const StepPlan& plan, const SeatState& seats);
  // Of the last plan.
  const GraphCache::Kind& graph_kind() const { return kind_; }
  const RunList& runs() const { return run_list_; }

 private:
  void PackRuns(Packer& packer);
  void Transfer(const Packer& packer);

  Launcher launcher_;
  WorkLimits limits_;
  AttentionRunner& attention_;
  StagingRing staging_;
  Buffer on_device_;
  GraphCache::Kind kind_{};
  std::vector<TokenRun> runs_;
  std::vector<int32_t> run_starts_;
  RunList run_list_{};
};

}  // namespace chorus::cuda
