#include "models/decoder/blocks/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "util/status.h"

namespace chorus {
namespace {

constexpr const char* kLayerInputs = "layer inputs";

}  // namespace

LayerInputs::LayerInputs(const BlockContext& context, const LayerInputsConfig& config)
    : Block(context),
      config_(config),
      inputs_(context.carried.Write(kLayerInputs, config.columns(), backend_.activation_dtype(),
                                    context.stage)) {}

void LayerInputs::Request(const WeightScope& scope, WeightLoader& loader) {
  const LayerInputsWeights weights = config_.Declare(scope);
  loader.Request(weights.table.Share({my_vocabulary()}), table_);
  projection_.RequestWhole(weights.projection, loader);
  norm_.Request(weights.norm, config_.norm_epsilon, loader);
}

absl::Status LayerInputs::Reserve(Workspace& space) {
  space.ExpectProducts({&projection_.weight});
  ASSIGN_OR_RETURN(projected_, TakeJoined(space, {config_.columns()}));
  return absl::OkStatus();
}

absl::Status LayerInputs::Forward(const BlockStep& step) const {
  const Tensor inputs = inputs_.Rows(step.tokens());
  backend_.Embed(step.batch, {.table = &table_,
                              .first_row = my_vocabulary().begin,
                              .scale = static_cast<float>(std::sqrt(config_.size)),
                              .output = parallel_.Addend(inputs)});
  RETURN_IF_ERROR(parallel_.Sum(inputs));
  const Range mine = parallel_.MyTokens(step.tokens());
  if (mine.size() == 0) return absl::OkStatus();
  const Tensor projected = projected_.FirstRows(mine.size());
  LinearOp project = projection_.Op(step.input.Rows(mine), projected);
  project.scale = static_cast<float>(1 / std::sqrt(context_.hidden));
  backend_.Linear(project);
  backend_.GatedNorm(
      {.values = projected, .norm = norm_.weights(), .group = config_.size, .output = projected});
  backend_.AddNorm({.residual = inputs.Rows(mine), .delta = projected});
  return absl::OkStatus();
}

LayerInputGate::LayerInputGate(const BlockContext& context, const LayerInputGateConfig& config)
    : Block(context), config_(config), inputs_(context.carried.Read(kLayerInputs, context.stage)) {}

void LayerInputGate::Request(const WeightScope& scope, WeightLoader& loader) {
  const LayerInputGateWeights weights = config_.Declare(scope);
  gate_.RequestWhole(weights.gate, loader);
  output_.RequestWhole(weights.output, loader);
}

absl::Status LayerInputGate::Reserve(Workspace& space) {
  space.ExpectProducts({&gate_.weight, &output_.weight});
  gated_ = space.Take(config_.size);
  return absl::OkStatus();
}

absl::Status LayerInputGate::Forward(const BlockStep& step) const {
  const Range mine = parallel_.MyTokens(step.tokens());
  if (mine.size() == 0) return absl::OkStatus();
  const Tensor gated = gated_.FirstRows(mine.size());
  const Range columns = Range{context_.layer, context_.layer + 1} * config_.size;
  LinearOp gate = gate_.Op(step.input.Rows(mine), gated);
  gate.activation = config_.activation;
  // The vector is the sum of two of about unit size, and is meant to have that size too.
  gate.scale = 1 / std::numbers::sqrt2_v<float>;
  backend_.Linear(gate);
  backend_.Rescale(
      {.values = gated, .factors = inputs_.Rows(step.tokens()).Rows(mine).Columns(columns)});
  backend_.Linear(output_.Op(gated, step.output.Rows(mine)));
  return absl::OkStatus();
}

}  // namespace chorus
