#include <cmath>
#include <utility>

#include "models/families/blocks.h"
#include "models/families/families.h"
#include "models/families/gemma.h"
#include "util/json.h"

namespace chorus {
namespace {

// The dense MLP becomes the shared expert. Each path normalises the stream for itself.
void ReadExpertsBesideMlp(ConfigReader& config, LlamaParts& parts) {
  ExpertsConfig& experts = parts.experts;
  ReadExperts(config,
              {.count = {"num_experts", 128},
               .size = {"moe_intermediate_size", 704},
               .top_k = 8,
               .top_k_key = "top_k_experts"},
              experts);
  PlaceExperts(parts);
  experts.shared = parts.mlp;
  experts.router_scale = static_cast<float>(1 / std::sqrt(parts.decoder.hidden_size));
  experts.norms = {.before_router = parts.Norm("router"),
                   .before_experts = parts.Norm("pre_feedforward_layernorm_2"),
                   .after_experts = parts.Norm("post_feedforward_layernorm_2"),
                   .before_shared = std::exchange(parts.mlp_norms.before, {}),
                   .after_shared = parts.Norm("post_feedforward_layernorm_1")};
  experts.norms.before_router.weight_suffix = ".scale";
  experts.names = {.router = "router.proj",
                   .expert_scales = "router.per_expert_scale",
                   .experts = "experts.",
                   .stacked_gate_up = "experts.gate_up_proj",
                   .stacked_down = "experts.down_proj"};
}

void ReadLayerInputs(ConfigReader& config, const LlamaParts& parts, DecoderConfig& decoder) {
  constexpr const char* kSize = "hidden_size_per_layer_input";
  constexpr const char* kVocabulary = "vocab_size_per_layer_input";
  const int size = config.Count(kSize, config.IsNull(kSize) ? 0 : 256, /*least=*/0);
  if (size == 0) return;
  const LayerInputsConfig inputs{.vocab_size = config.Count(kVocabulary, 262144),
                                 .layers = static_cast<int>(decoder.layers.size()),
                                 .size = size,
                                 .norm_epsilon = decoder.final_norm.epsilon,
                                 .base = decoder.names.base};
  CheckWidth(config, kSize, inputs.columns());
  if (inputs.vocab_size < decoder.vocab_size)
    config.Refuse(kVocabulary, "it must not be below vocab_size");
  for (LayerConfig& layer : decoder.layers) {
    layer.blocks.push_back({.kind = LayerInputGateConfig{size, parts.mlp.activation},
                            .norm_after = parts.Norm("post_per_layer_input_norm")});
  }
  decoder.layers[0].blocks.insert(decoder.layers[0].blocks.begin(), {inputs});
}

}  // namespace

DecoderConfig ReadGemma4(ConfigReader& config) {
  // With "vision", only an image's tokens see later ones.
  config.Require("use_bidirectional_attention", "vision");
  LlamaParts parts = ReadGemmaParts(config, /*vocab_size=*/262144, /*zero_centered=*/false);
  ReadLayerTypes(config, ReadWindow(config, /*usual=*/512), parts,
                 [](int layer) { return layer % 6 != 5; });
  parts.layers.back().window = 0;  // as in transformers, whatever the list says
  if (config.Flag("enable_moe_block", false)) ReadExpertsBesideMlp(config, parts);

  DecoderConfig decoder = parts.Stack();
  const int first_shared = ReadGemma4Attention(config, decoder);
  const bool widens = config.Flag("use_double_wide_mlp", false);
  CheckWidth(config, "intermediate_size", parts.mlp.size);
  if (!config.status().ok()) return decoder;
  for (int i = 0; i < std::ssize(decoder.layers); ++i) {
    decoder.layers[i].scale = "layer_scalar";
    NameGemma4InMegatron(decoder.layers[i]);
    if (!widens || i < first_shared) continue;
    BlockKind& block = decoder.layers[i].blocks[1].kind;
    auto* experts = std::get_if<ExpertsConfig>(&block);
    (experts != nullptr ? experts->shared : std::get<MlpConfig>(block)).size *= 2;
  }
  ReadLayerInputs(config, parts, decoder);
  return decoder;
}

}  // namespace chorus
