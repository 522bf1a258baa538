// The residual stream, from which each block takes its input, and to which it adds its output.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

struct StreamGates {
  // Absent gates ask for nothing.
  void Request(const StreamGatesConfig& gates, const WeightScope& scope, WeightLoader& loader);

  StreamGatesConfig config;
  Matrix projection;
  OwnedTensor bias;
  OwnedTensor scales;
};

// What lies between the stream and a block, or the head. Each may be absent.
struct BlockEdges {
  StreamGates gates;
  Norm before;
  Norm after;
};

// An addition waits for the next norm, so that one kernel does both. With sequence parallelism, a
// rank holds only the rows MyTokens of the stream.
class ResidualStream {
 public:
  // `scale` is on every addition. The other two outlive this.
  ResidualStream(Backend& backend, TensorParallel& parallel, float scale, bool sequence_parallel)
      : backend_(backend), parallel_(parallel), scale_(scale), split_tokens_(sequence_parallel) {}
  virtual ~ResidualStream() = default;

  virtual absl::Status Allocate(int64_t tokens, int64_t hidden);
  virtual void Free();

  // Where the first stage puts a step's embeddings, before it calls TakeEmbeddings.
  Tensor Start(int64_t tokens) const { return sums_.FirstRows(tokens); }
  virtual void TakeEmbeddings() {}
  // What a later stage starts from, and what Flush leaves unless KeepRequested was called.
  virtual Tensor Passed(int64_t tokens) const { return Start(tokens); }
  void Begin(int64_t tokens);
  int64_t tokens() const { return output_.rows; }

  // Runs `block` between its norms. `step` lacks only its input and output.
  virtual absl::Status Run(const BlockEdges& edges, const Block& block, BlockStep step);
  void Multiply(const Tensor& factor);
  // From here on the step has a token for each request.
  absl::Status KeepRequested(std::span<const LogitsRequest> requests);
  virtual bool can_keep_requested() const { return true; }

  // One of these ends a step. End fills the first rows of normalized().
  void Flush();
  virtual absl::Status End(const BlockEdges& edges) { return Normalize(edges.before, {}); }
  const Tensor& normalized() const { return normed_; }
  // As large as that, and free once the step has ended.
  const Tensor& scratch() const { return spare_sums_; }

 protected:
  Tensor Mine(const Tensor& whole) const { return whole.Rows(parallel_.MyTokens(tokens())); }

  Backend& backend_;
  TensorParallel& parallel_;
  // Views for the current step.
  Tensor stream_;
  Tensor output_;
  Tensor pending_;  // the rows of `output_` that are still to be added, if any

 private:
  absl::Status Normalize(const Norm& norm, const WeightFormat& next);
  absl::Status RunStaggered(const Norm& before, const Block& block, BlockStep step);

  float scale_;
  bool split_tokens_;
  OwnedTensor sums_;
  OwnedTensor normed_;
  OwnedTensor spare_sums_;
};

// Of the kind that the model has.
std::unique_ptr<ResidualStream> MakeResidualStream(const DecoderConfig& config, Backend& backend,
                                                   TensorParallel& parallel,
                                                   bool sequence_parallel);

}  // namespace chorus
