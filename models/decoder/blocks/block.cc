#include "models/decoder/blocks/block.h"

#include "util/status.h"

namespace chorus {

WeightSpec Block::OutputSpec(const TensorParallel& ranks, const std::string& name,
                             SplitAxis inputs) const {
  const MatrixShare share = ranks.ProjectionShare(config_.hidden_size, inputs);
  return {.segments = {{name, config_.hidden_size, share.rows}},
          .columns = inputs.size(),
          .column_share = share.columns,
          .transposed = config_.names.transposed};
}

absl::StatusOr<Tensor> Block::TakeJoined(Workspace& space, SplitAxis inputs) const {
  RETURN_IF_ERROR(parallel_.Reserve(space.tokens(), inputs, backend_.activation_dtype()));
  return space.Take(inputs.size());
}

void Norm::Request(const DecoderConfig& config, const std::string& name, int64_t size,
                   WeightLoader& loader) {
  const WeightSpec spec{.segments = {Whole(name, size)}};
  loader.Request(spec.WithSuffix(".weight"), weight);
  if (config.layer_norm) loader.Request(spec.WithSuffix(".bias"), bias);
  epsilon = config.norm_epsilon;
  shift = config.zero_centered_norms ? 1 : 0;
}

void Projection::Request(const WeightSpec& spec, bool with_bias, WeightLoader& loader) {
  loader.Request(spec.WithSuffix(".weight"), weight);
  if (with_bias) loader.Request(WeightSpec{.segments = spec.segments}.WithSuffix(".bias"), bias);
}

}  // namespace chorus
