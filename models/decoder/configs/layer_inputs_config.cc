#include "models/decoder/configs/layer_inputs_config.h"

namespace chorus {
namespace {

// Both formats have the same name for it.
Module Replicated(const WeightScope& scope, const char* name, int64_t rows, int64_t columns) {
  return scope.Linear(
      {.segments = {scope.Rows(name, rows)}, .columns = columns, .megatron = {.name = name}},
      /*with_bias=*/false);
}

}  // namespace

LayerInputsWeights LayerInputsConfig::Declare(const WeightScope& layer) const {
  const WeightScope scope{base, layer.hidden};
  LayerInputsWeights weights{
      .table = {.segments = {scope.Rows("embed_tokens_per_layer.weight", vocab_size)},
                .columns = columns(),
                .role = MatrixRole::kVocabulary,
                .megatron = {.name = "per_layer_embedding.weight",
                             .split_axis = 0,
                             .vocabulary = true}},
      .projection = Replicated(scope, "per_layer_model_projection", columns(), scope.hidden),
      .norm = scope.Norm({"per_layer_projection_norm"}, size, {"per_layer_proj_norm"})};
  weights.projection.weight.megatron.name = "per_layer_model_proj.weight";
  weights.projection.weight.megatron.split_axis = 0;
  for (Weight* weight : {&weights.table, &weights.projection.weight, &weights.norm.weight})
    weight->megatron.before_layers = true;
  return weights;
}

void LayerInputsConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [table, projection, norm] = Declare(scope);
  list.Add(table, projection, norm);
}

LayerInputGateWeights LayerInputGateConfig::Declare(const WeightScope& scope) const {
  return {Replicated(scope, "per_layer_input_gate", size, scope.hidden),
          Replicated(scope, "per_layer_projection", scope.hidden, size)};
}

void LayerInputGateConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [gate, output] = Declare(scope);
  list.Add(gate, output);
}

}  // namespace chorus
