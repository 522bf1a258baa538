// Random sequences that go through latent attention with its two up-projections, so that a back end
// may take either form. The result is each one's [length, heads * value_dim].
#pragma once

#include <vector>

#include "runtime/check/chunking.h"
#include "runtime/check/problem.h"

namespace chorus::check {

// By default as in DeepSeek.
struct ExpandedHead {
  int plain_dim = 128;  // of a key; the rest is rotated
  int value_dim = 128;
};

class LatentProblem final : public Problem {
 public:
  static constexpr int kLatentDim = 512;
  static constexpr int kRopeDim = 64;
  static constexpr int kSlotDim = kLatentDim + kRopeDim;
  static constexpr float kScale = 0.1F;

  LatentProblem(int head_count, std::vector<Chunking> chunkings, Formats formats,
                ExpandedHead sizes = {});

  std::string Describe() const override;

  int heads;
  int plain_dim;
  int key_dim;
  int value_dim;
  DType dtype;
  CodeType cache_code = CodeType::kNone;
  std::vector<Chunking> sequences;
  std::vector<Values> queries;  // for each sequence, [length, heads * key_dim]
  std::vector<Values> latents;  // likewise, [length, kSlotDim]
  Values key_up;                // [heads, kLatentDim, plain_dim]
  Values value_up;              // [heads, value_dim, kLatentDim]
  Values rope_table;            // by position, for interleaved pairs

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  // The result has the plan's tokens in order.
  absl::StatusOr<Values> RunStep(Workbench& bench, const StepPlan& plan, const SeatState& seats,
                                 AttentionOp op) const;
};

}  // namespace chorus::check
