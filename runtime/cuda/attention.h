// Runs attention: shares a step's tokens among our kernels and the chosen candidates.
#pragma once

#include <optional>
#include <vector>

#include "runtime/cuda/latent_expander.h"
#include "runtime/cuda/portable_attention.h"
#include "runtime/cuda/sizes.h"
#include "runtime/cuda/vendor_attention.h"

namespace chorus::cuda {

class AttentionRunner {
 public:
  // `linear` and `selection` outlive it.
  AttentionRunner(Launcher launcher, LinearRunner& linear, const WorkLimits& limits,
                  const Selection& selection, bool deterministic);

  absl::Status Allocate(DeviceMemory& memory, const ScratchSizes& sizes);

  // Once for all layers. Returns Batch::expanded_tokens.
  int64_t Plan(AttentionStep step, std::span<const PlannedToken> tokens, Packer& packer);
  void Run(const Batch& batch, const AttentionOp& op);

 private:
  // The one that takes that part of the op in this step, or null.
  const VendorAttention* FindCandidate(const AttentionOp& op, bool decoding) const;
  void Attend(const Batch& batch, const AttentionOp& op);

  Launcher launcher_;
  LinearRunner& linear_;
  WorkLimits limits_;
  const Selection& selection_;
  PortableAttention portable_;
  std::vector<VendorAttention> candidates_;
  std::optional<LatentExpander> expander_;
};

}  // namespace chorus::cuda
