// Attends to latents in the expanded form, for the tokens of a step's ExpansionPlan.
#pragma once

#include "runtime/cuda/attention_step.h"
#include "runtime/cuda/candidates.h"
#include "runtime/cuda/expansion_plan.h"
#include "runtime/cuda/linear.h"
#include "runtime/cuda/vendor_plans.h"

namespace chorus::cuda {

class LatentExpander {
 public:
  // `linear`, `choices` and `scratch` outlive it.
  LatentExpander(Launcher launcher, LinearRunner& linear, const WorkLimits& limits,
                 const KernelChoices& choices, std::span<std::byte> scratch);

  const ExpansionPlan& Plan(const AttentionStep& step, std::span<const PlannedToken> tokens,
                            Packer& packer);

  // Both take the whole step's op. The first finishes these tokens' queries and caches their keys.
  void Prepare(const Batch& batch, const AttentionOp& op) const;
  // Says whether a candidate has done the attention.
  bool Attend(const Batch& batch, const AttentionOp& op) const;

 private:
  Range MyTokens(const Batch& batch) const;
  // For `heads` of the op, with no cache yet.
  AttentionOp ExpandedOp(const Batch& batch, const AttentionOp& op, Range heads) const;
  void Expand(const AttentionOp& op, const Tensor& latents, Range heads,
              const Tensor& expanded) const;

  Launcher launcher_;
  LinearRunner& linear_;
  WorkLimits limits_;
  const KernelChoices& choices_;
  std::span<std::byte> scratch_;
  std::optional<AttentionShape> shape_;  // of the prompts' attention, if it has a choice

  ExpansionPlan plan_;
  std::span<const GatheredContext> contexts_;
  std::optional<PrefillLists> ragged_;
  // For our kernel, to which the expanded keys are a cache with blocks of one slot. Each token has
  // the first row of its context as its seat, and the block tables are the rows' numbers.
  std::span<const PlannedToken> reseated_;
  TaskList<AttentionTask> tasks_;
};

}  // namespace chorus::cuda
