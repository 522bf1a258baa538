// Random sequences that go through latent attention with its two up-projections, so that a back end
// may take either form. The result is each one's [length, heads * kValueDim].
#pragma once

#include <vector>

#include "runtime/check/chunking.h"
#include "runtime/check/problem.h"

namespace chorus::check {

class LatentProblem final : public Problem {
 public:
  // DeepSeek's sizes.
  static constexpr int kLatentDim = 512;
  static constexpr int kPlainDim = 128;  // of a key; the rest is rotated
  static constexpr int kRopeDim = 64;
  static constexpr int kValueDim = 128;
  static constexpr int kKeyDim = kPlainDim + kRopeDim;
  static constexpr int kSlotDim = kLatentDim + kRopeDim;
  static constexpr float kScale = 0.1F;

  LatentProblem(int head_count, std::vector<Chunking> chunkings, Formats formats);

  std::string Describe() const override;

  int heads;
  DType dtype;
  CodeType cache_code = CodeType::kNone;
  std::vector<Chunking> sequences;
  std::vector<Values> queries;  // for each sequence, [length, heads * kKeyDim]
  std::vector<Values> latents;  // likewise, [length, kSlotDim]
  Values key_up;                // [heads, kLatentDim, kPlainDim]
  Values value_up;              // [heads, kValueDim, kLatentDim]
  Values rope_table;            // by position, for interleaved pairs

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  // The result has the plan's tokens in order.
  absl::StatusOr<Values> RunStep(Workbench& bench, const StepPlan& plan, const SeatState& seats,
                                 AttentionOp op) const;
};

}  // namespace chorus::check
