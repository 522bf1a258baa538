#include "models/decoder/decoder_config.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace chorus {

Module BlockConfig::DeclareNormBefore(const WeightScope& scope) const {
  return scope.Norm(norm_before, scope.hidden,
                    std::visit([](const auto& block) { return block.NormBefore(); }, kind));
}

Module BlockConfig::DeclareNormAfter(const WeightScope& scope) const {
  // Megatron has no usual name for it, so the family gives one.
  return scope.Norm(norm_after, scope.hidden, {norm_after.name});
}

void BlockConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [projection, bias, scales] = gates.Declare(scope);
  list.Add(projection, bias, scales, DeclareNormBefore(scope));
  std::visit([&](const auto& block) { block.List(scope, list); }, kind);
  list.Add(DeclareNormAfter(scope));
}

Weight LayerConfig::DeclareScale(const WeightScope& scope) const {
  return scope.Vector(scale, 1, {.name = scale});
}

int DecoderConfig::context_length() const {
  int length = max_positions;
  for (const Rope& rope : ropes) length = std::max(length, rope.extended_context);
  return length;
}

OuterWeights DecoderConfig::Declare() const {
  const auto vocabulary = [&](const std::string& name, const char* megatron) {
    return Weight{.segments = {Whole(name + ".weight", vocab_size)},
                  .columns = hidden_size,
                  .role = MatrixRole::kVocabulary,
                  .megatron = {.name = megatron, .split_axis = 0, .vocabulary = true}};
  };
  const WeightScope scope{names.base, hidden_size};
  OuterWeights weights{
      .embedding = vocabulary(names.base + names.embedding, "embedding.word_embeddings.weight"),
      .final_norm = scope.Norm(final_norm, hidden_size, {"decoder.final_layernorm"}),
      .head = vocabulary(names.head, "output_layer.weight")};
  if (!names.positions.empty()) {
    weights.positions = {.segments = {scope.Rows(names.positions + ".weight", max_positions)},
                         .columns = hidden_size,
                         .role = MatrixRole::kDelicate,
                         .megatron = {.name = "embedding.position_embeddings.weight"}};
  }
  return weights;
}

WeightScope DecoderConfig::ScopeOf(size_t layer) const {
  return {absl::StrCat(names.base, names.layers, layer, "."), hidden_size, names.transposed};
}

}  // namespace chorus
