#include "models/decoder/residual.h"

#include <utility>

#include "models/decoder/hyper_streams.h"
#include "util/status.h"

namespace chorus {

std::unique_ptr<ResidualStream> MakeResidualStream(const DecoderConfig& config, Backend& backend,
                                                   TensorParallel& parallel,
                                                   bool sequence_parallel) {
  if (const StreamGatesConfig& gates = config.final_gates)
    return std::make_unique<HyperStreams>(backend, parallel, gates.streams, sequence_parallel);
  return std::make_unique<ResidualStream>(backend, parallel, config.residual_scale,
                                          sequence_parallel);
}

void StreamGates::Request(const StreamGatesConfig& gates, const WeightScope& scope,
                          WeightLoader& loader) {
  config = gates;
  if (!gates) return;
  const StreamGatesWeights weights = gates.Declare(scope);
  loader.Request(weights.projection.Whole(), projection);
  loader.Request(weights.bias.Whole(), bias);
  loader.Request(weights.scales.Whole(), scales);
}

absl::Status ResidualStream::Allocate(int64_t tokens, int64_t hidden) {
  ASSIGN_OR_RETURN(sums_, parallel_.AllocateSums(tokens, hidden));
  ASSIGN_OR_RETURN(normed_, backend_.AllocateActivations(tokens, hidden));
  ASSIGN_OR_RETURN(spare_sums_, parallel_.AllocateSums(tokens, hidden));
  return absl::OkStatus();
}

void ResidualStream::Free() {
  for (OwnedTensor* tensor : {&sums_, &normed_, &spare_sums_}) *tensor = {};
}

void ResidualStream::Begin(int64_t tokens) {
  output_ = spare_sums_.FirstRows(tokens);
  stream_ = Mine(sums_);
  pending_ = {};
}

absl::Status ResidualStream::Run(const BlockEdges& edges, const Block& block, BlockStep step) {
  const Norm& before = edges.before;
  const Norm& after = edges.after;
  step.input = normed_.FirstRows(tokens());
  step.output = output_;
  if (tokens() == 0) return block.serves_other_ranks() ? block.Forward(step) : absl::OkStatus();
  if (before && block.takes_tokens_apart() && parallel_.Staggers(tokens())) {
    RETURN_IF_ERROR(RunStaggered(before, block, step));
  } else {
    if (before) {
      RETURN_IF_ERROR(Normalize(before, block.input_format()));
    } else {
      Flush();
      ASSIGN_OR_RETURN(step.input, parallel_.AllTokens(stream_, step.input));
    }
    RETURN_IF_ERROR(block.Forward(step));
  }
  pending_ = block.has_output() ? Mine(output_) : Tensor();
  if (after) {
    parallel_.AwaitSums();
    after.Apply(backend_, pending_, pending_);
  }
  return absl::OkStatus();
}

// The pending addition, the norm and the block, for each half of the step's tokens in turn.
absl::Status ResidualStream::RunStaggered(const Norm& before, const Block& block, BlockStep step) {
  return parallel_.Stagger(output_, [&](Range rows) {
    step.input = normed_.Rows(rows);
    step.output = output_.Rows(rows);
    backend_.AddNorm({stream_.Rows(rows), pending_ ? pending_.Rows(rows) : Tensor(), scale_,
                      before.weights(), step.input, block.input_format()});
    return block.Forward(step);
  });
}

void ResidualStream::Flush() {
  parallel_.AwaitSums();
  if (pending_) backend_.AddNorm({stream_, std::exchange(pending_, {}), scale_});
}

absl::Status ResidualStream::Normalize(const Norm& norm, const WeightFormat& next) {
  const Tensor normed = normed_.FirstRows(tokens());
  parallel_.AwaitSums();
  backend_.AddNorm({stream_, std::exchange(pending_, {}), scale_, norm.weights(),
                    parallel_.TokenPart(normed), split_tokens_ ? WeightFormat() : next});
  return parallel_.GatherTokens(normed);
}

void ResidualStream::Multiply(const Tensor& factor) {
  Flush();
  if (stream_.rows > 0) backend_.Rescale({.values = stream_, .factors = factor});
}

// The stream and the blocks' output swap buffers.
absl::Status ResidualStream::KeepRequested(std::span<const LogitsRequest> requests) {
  const int64_t count = std::ssize(requests);
  parallel_.AwaitSums();
  if (count > 0) {
    Flush();
    ASSIGN_OR_RETURN(const Tensor whole, parallel_.AllTokens(stream_, normed_.FirstRows(tokens())));
    backend_.GatherRows(whole, requests, spare_sums_.FirstRows(count));
  }
  output_ = sums_.FirstRows(count);
  stream_ = Mine(spare_sums_);
  pending_ = {};
  return absl::OkStatus();
}

}  // namespace chorus
