// The residual stream, from which each block takes its input, and to which it adds its output.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

// An addition waits for the next norm, so that one kernel does both. With sequence parallelism, a
// rank holds only the rows MyTokens of the stream.
class ResidualStream {
 public:
  // `scale` is on every addition. The other two outlive this.
  ResidualStream(Backend& backend, TensorParallel& parallel, float scale, bool sequence_parallel)
      : backend_(backend), parallel_(parallel), scale_(scale), split_tokens_(sequence_parallel) {}

  absl::Status Allocate(int64_t tokens, int64_t hidden);
  void Free();

  // Where a step's stream starts, and where Flush leaves it unless KeepRequested was called.
  Tensor Start(int64_t tokens) const { return sums_.FirstRows(tokens); }
  void Begin(int64_t tokens);
  int64_t tokens() const { return output_.rows; }

  // Runs `block` between its norms. `step` lacks only its input and output.
  absl::Status Run(const Norm& before, const Block& block, const Norm& after, BlockStep step);
  void Multiply(const Tensor& factor);
  // From here on the step has a token for each request.
  absl::Status KeepRequested(std::span<const LogitsRequest> requests);

  // One of these ends a step. Normalize fills the first rows of normalized().
  void Flush();
  absl::Status Normalize(const Norm& norm, const WeightFormat& next = {});
  const Tensor& normalized() const { return normed_; }
  // As large as that, and free once the step has ended.
  const Tensor& scratch() const { return spare_sums_; }

 private:
  Tensor Mine(const Tensor& whole) const { return whole.Rows(parallel_.MyTokens(tokens())); }
  absl::Status RunStaggered(const Norm& before, const Block& block, BlockStep step);

  Backend& backend_;
  TensorParallel& parallel_;
  float scale_;
  bool split_tokens_;
  OwnedTensor sums_;
  OwnedTensor normed_;
  OwnedTensor spare_sums_;

  // Views of those for the current step.
  Tensor stream_;
  Tensor output_;
  Tensor pending_;  // the rows of `output_` that are still to be added, if any
};

}  // namespace chorus
