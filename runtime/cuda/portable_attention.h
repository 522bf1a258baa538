// Runs our own attention kernels, for all of a step's tokens or for those that no candidate takes.
#pragma once

#include "runtime/cuda/attention_planner.h"
#include "runtime/cuda/attention_step.h"
#include "runtime/cuda/launcher.h"

namespace chorus::cuda {

class PortableAttention {
 public:
  PortableAttention(Launcher launcher, const WorkLimits& limits, bool deterministic)
      : launcher_(launcher),
        heads_(limits.heads),
        planner_(limits, launcher.queue.multiprocessors, deterministic) {}

  // Without this call, every op takes the plain kernel.
  absl::Status Allocate(DeviceMemory& memory, size_t partial_bytes);

  // Its last list has no fixed size, so nothing that a graph reads may be packed after it.
  void Plan(const AttentionStep& step, Packer& packer);
  // For the runs of the kinds from `first` to `last`.
  void Run(const Batch& batch, const AttentionOp& op, RunKind first, RunKind last);

 private:
  using Sizes = AttentionPlanner::Sizes;

  Launcher launcher_;
  int64_t heads_;
  AttentionPlanner planner_;
  Buffer partials_;
  Buffer finished_pieces_;

  StepKind kind_ = StepKind::kHeavy;
  AttentionWork work_;             // with the launch widths of a step that may be replayed
  const Sizes* bounds_ = nullptr;  // on the device
};

}  // namespace chorus::cuda
