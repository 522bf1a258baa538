// Plans and launches FlashInfer's attention for the layers of one shape.
#pragma once

#include <optional>

#include "runtime/cuda/candidates.h"
#include "runtime/cuda/launcher.h"
#include "runtime/cuda/vendor_plans.h"

namespace chorus::cuda {

// Whether FlashInfer can address the op's queries and outputs.
bool FitsFlashInfer(const AttentionOp& op);

class VendorAttention {
 public:
  // `choices` and `scratch` outlive it.
  VendorAttention(Launcher launcher, const AttentionShape& shape, const KernelChoices& choices,
                  std::span<std::byte> scratch)
      : launcher_(launcher), shape_(shape), choices_(choices), scratch_(scratch) {}

  const AttentionShape& shape() const { return shape_; }

  // Decides whether it takes its part of the step: the long runs or the single ones, and with
  // latents all tokens.
  void Plan(const AttentionStep& step, Packer& packer);
  Kernel kernel() const { return kernel_; }
  bool takes_step() const { return kernel_ != Kernel::kPortable; }
  void Run(const Batch& batch, const AttentionOp& op) const;

 private:
  Kernel Choose(const AttentionStep& step) const;
  // False if ours is faster for this step, or its widened keys would not fit.
  bool PlanPrompts(const AttentionStep& step, Packer& packer);
  void RunPrompts(const SeatState& seats, const AttentionOp& op) const;
  void RunWidenedPrompts(const Batch& batch, const AttentionOp& op) const;
  // The scratch memory, as that many pieces.
  Pieces PiecesFor(int64_t count) const;

  Launcher launcher_;
  AttentionShape shape_;
  const KernelChoices& choices_;
  std::span<std::byte> scratch_;

  Kernel kernel_ = Kernel::kPortable;
  std::optional<PrefillLists> prefixes_;
  PrefillLists rests_;
  std::span<const GatheredContext> contexts_;  // of an 8-bit cache
  int64_t gathered_keys_ = 0;
  DecodeLists decode_;
  LatentLists latent_;
  MergeList merges_;
};

}  // namespace chorus::cuda
