// Decides which of a step's tokens attend to latents in the expanded form, and in how many passes.
#pragma once

#include "runtime/backend.h"
#include "runtime/cuda/step_runs.h"

namespace chorus::cuda {

// The expanded keys and values of all heads may not fit in the scratch memory, so each pass makes
// and uses those of some. The places are in bytes from its start.
struct ExpansionPlan {
  size_t runs = 0;  // the step's last ones
  int64_t tokens = 0;
  int64_t keys = 0;  // of their contexts together
  int64_t heads_in_pass = 0;

  // The gathered latents come first.
  int64_t row_numbers_at = 0;
  int64_t key_weight_at = 0;
  int64_t expanded_at = 0;
  int64_t end = 0;
};

// Of the scratch memory; 0 if such a model's latents are never expanded.
int64_t ExpansionBytes(const WorkLimits& limits, DType dtype);

// Only if ExpansionBytes is not 0.
ExpansionPlan PlanExpansion(const WorkLimits& limits, std::span<const TokenRun> runs,
                            int multiprocessors);

}  // namespace chorus::cuda
