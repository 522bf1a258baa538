// What every attention kernel's work is planned from.
#pragma once

#include "runtime/cuda/packer.h"
#include "runtime/cuda/step_runs.h"
#include "runtime/ops.h"

namespace chorus::cuda {

struct AttentionStep {
  int32_t tokens() const { return runs.empty() ? 0 : runs.back().end_token(); }
  // Then every address and launch may depend only on the members other than `runs`, and on
  // tokens(), so that one graph serves all such steps.
  bool may_be_replayed() const { return kind != StepKind::kHeavy; }

  std::span<const TokenRun> runs;
  SeatState seats;
  StepKind kind = StepKind::kHeavy;
  bool shares_spans = false;
};

}  // namespace chorus::cuda
