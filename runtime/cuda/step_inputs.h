// Brings all that a step's kernels need to know to the device, in one copy from pinned memory.
#pragma once

#include <vector>

#include "runtime/cuda/attention_planner.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/sizes.h"
#include "runtime/cuda/stream.h"

namespace chorus::cuda {

// For decode plans, every address and launch width depends only on the number of tokens and on
// shares_spans, so one graph serves them all.
class StepInputs {
 public:
  StepInputs(Stream& stream, Queue queue, const WorkLimits& limits, bool deterministic)
      : stream_(stream),
        queue_(queue),
        limits_(limits),
        planner_(limits, queue.multiprocessors, deterministic),
        staging_(stream) {}

  absl::Status Allocate(DeviceMemory& memory, const ScratchSizes& sizes);

  Batch Send(const StepPlan& plan, const SeatState& seats);
  // Of the last plan.
  const AttentionWork& attention_work() const { return work_; }
  bool shares_spans() const { return shares_spans_; }
  RunList runs() const { return runs_; }

 private:
  class Packer;

  void PackAttention(const StepPlan& plan, Packer& packer);
  void PackRuns(const StepPlan& plan, Packer& packer);
  void Transfer(const Packer& packer);

  Stream& stream_;
  Queue queue_;
  WorkLimits limits_;
  AttentionPlanner planner_;
  StagingRing staging_;
  Buffer on_device_;
  Buffer partials_;
  AttentionWork work_;
  bool shares_spans_ = false;
  std::vector<int32_t> host_run_starts_;
  RunList runs_;
};

}  // namespace chorus::cuda
