#include "models/decoder/blocks/block.h"

#include "models/decoder/blocks/attention.h"
#include "models/decoder/blocks/compressed_attention.h"
#include "models/decoder/blocks/latent_attention.h"
#include "models/decoder/blocks/layer_inputs.h"
#include "models/decoder/blocks/mixture_of_experts.h"
#include "models/decoder/blocks/recurrent.h"
#include "util/status.h"

namespace chorus {

std::unique_ptr<Block> MakeBlock(const BlockKind& kind, const BlockContext& context) {
  return std::visit(
      [&]<typename Config>(const Config& config) -> std::unique_ptr<Block> {
        return std::make_unique<typename Config::Runner>(context, config);
      },
      kind);
}

absl::StatusOr<Tensor> Block::TakeJoined(Workspace& space, SplitAxis inputs) const {
  RETURN_IF_ERROR(parallel_.Reserve(space.tokens(), inputs, backend_.activation_dtype()));
  return space.Take(inputs.size());
}

WeightSpec OutputShare(const Weight& weight, const TensorParallel& ranks, SplitAxis inputs) {
  const MatrixShare share = ranks.ProjectionShare(weight.rows(), inputs);
  WeightSpec spec = weight.Share({share.rows});
  if (spec.columns > 0) spec.column_share = share.columns;  // a bias has none
  return spec;
}

void Norm::Request(const Module& module, float norm_epsilon, WeightLoader& loader) {
  present = static_cast<bool>(module.weight);
  if (present) loader.Request(module.weight.Whole(), weight);
  if (module.bias) loader.Request(module.bias.Whole(), bias);
  epsilon = norm_epsilon;
  shift = module.weight.megatron.hf_zero_centred ? 1 : 0;
}

void Norm::Apply(Backend& backend, const Tensor& input, const Tensor& output) const {
  backend.AddNorm({.residual = input, .norm = weights(), .output = output});
}

void Projection::Request(const Module& module, const std::vector<Range>& runs,
                         WeightLoader& loader) {
  loader.Request(module.weight.Share(runs), weight);
  if (module.bias) loader.Request(module.bias.Share(runs), bias);
}

void Projection::RequestOutput(const Module& module, const TensorParallel& ranks, SplitAxis inputs,
                               WeightLoader& loader) {
  loader.Request(OutputShare(module.weight, ranks, inputs), weight);
  if (module.bias) loader.Request(OutputShare(module.bias, ranks, inputs), bias);
}

}  // namespace chorus
