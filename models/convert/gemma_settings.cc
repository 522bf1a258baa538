#include "models/convert/gemma_settings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/convert/yaml_text.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

class GemmaSettings {
 public:
  GemmaSettings(const DecoderConfig& config, Json& model, Json& layers)
      : config_(config),
        model_(model),
        layers_(layers),
        full_(Representative(config, /*sliding=*/false)),
        sliding_(Representative(config, /*sliding=*/true)),
        full_rope_(config.ropes[0].settings),
        sliding_rope_(config.ropes[1].settings) {}

  absl::Status Run() {
    Require(sliding_rope_.type == "default", "the scaled rope of this model's sliding layers");
    Require(!full_.qkv_bias, "Gemma's attention_bias");
    model_["position_embedding_type"] = "rope";
    layers_.update({{"kv_channels", sliding_.head_dim},
                    {"num_query_groups", sliding_.kv_heads},
                    {"softmax_scale", Shortest(full_.scale)}});
    layers_.erase("window_attn_skip_freq");
    full_.normalizes_values ? StateGemma4() : StateGemma3();
    return status_;
  }

 private:
  // The first layer of that kind, or else any.
  static const AttentionConfig& Representative(const DecoderConfig& config, bool sliding) {
    for (const AttentionConfig* attention : config.All<AttentionConfig>()) {
      if ((attention->window > 0) == sliding) return *attention;
    }
    return *config.Find<AttentionConfig>();
  }

  void Require(bool holds, std::string_view what) {
    if (!holds) status_.Update(Unsupported("Megatron has no setting for ", what));
  }

  int window() const { return std::max(sliding_.window, 1); }

  // As Gemma 3 has them, and Gemma 4 with experts.
  void StateLayerKinds() {
    Json kinds = Json::array();
    for (const AttentionConfig* attention : config_.All<AttentionConfig>())
      kinds.push_back(attention->window > 0 ? "sliding_attention" : "full_attention");
    layers_.update({{"window_size", window()}, {"interleaved_attn_pattern", std::move(kinds)}});
    model_["rotary_base"] = {sliding_rope_.theta, full_rope_.theta};
  }

  // It has only a provider, which is flat, and refers to its activation by its path.
  void StateGemma3() {
    Require(full_rope_.type == "default" || full_rope_.type == "linear",
            "Gemma's rope of type " + full_rope_.type);
    Require(config_.logits_cap == 0, "Gemma 3's final_logit_softcapping");
    Require(layers_["activation_func"] == "fast_gelu", "Gemma 3's hidden_activation");
    StateLayerKinds();
    model_.update(std::exchange(layers_, Json()));
    model_.erase("_builder_");
    model_.update({{"_target_", InBridge("models.gemma.gemma3_provider.Gemma3ModelProvider")},
                   {"activation_func", Reference("megatron.core.activations.fast_gelu")},
                   {"rope_scaling_factor", full_rope_.factor}});
  }

  void StateGemma4() {
    Require(full_rope_.type == "proportional" && full_rope_.factor == 1,
            "Gemma 4's rope of type " + full_rope_.type);
    const std::vector<float>& frequencies = config_.ropes[0].frequencies;
    const auto pairs = static_cast<double>(frequencies.size());
    const double turning = pairs - static_cast<double>(std::ranges::count(frequencies, 0.0F));
    // Bridge rounds the product down, so the share must not fall short of it.
    const double share =
        turning / pairs * pairs < turning ? std::nextafter(turning / pairs, 1) : turning / pairs;
    const bool dense = !config_.Has<ExpertsConfig>();
    const std::string name = dense ? "Gemma4Dense" : "Gemma4";
    model_["_target_"] = InBridge("models.gemma.gemma4_config." + name + "ModelConfig");
    model_["_builder_"] = InBridge("models.gemma.gemma4_builder." + name + "ModelBuilder");
    layers_.update(
        {{"_target_", InBridge("models.gemma.gemma4_config." + name + "TransformerConfig")},
         {"attention_k_eq_v", full_.names.value.empty()},
         {"final_logit_softcapping",
          config_.logits_cap > 0 ? Json(Shortest(config_.logits_cap)) : Json()},
         {dense ? "global_kv_channels" : "global_head_dim", full_.head_dim},
         {dense ? "num_global_query_groups" : "num_global_key_value_heads", full_.kv_heads},
         {dense ? "full_attention_rope_partial_factor" : "global_rotary_percent", share}});
    dense ? StateDenseGemma4() : StateSparseGemma4();
  }

  int64_t CountSharingLayers() const {
    return std::ranges::count_if(config_.All<AttentionConfig>(), [](const AttentionConfig* at) {
      return at->keys_from.has_value();
    });
  }

  void StateDenseGemma4() {
    Json sliding = Json::array();
    for (const AttentionConfig* attention : config_.All<AttentionConfig>())
      sliding.push_back(attention->window > 0);
    const std::vector<const MlpConfig*> mlps = config_.All<MlpConfig>();
    const LayerInputsConfig* inputs = config_.Find<LayerInputsConfig>();
    Require(inputs == nullptr || mlps[0]->activation == Activation::kGeluTanh,
            "this hidden_activation in per-layer embeddings");
    layers_.update({{"window_size", {window() - 1, 0}},
                    {"window_attn_skip_freq", std::move(sliding)},
                    {"sliding_window_rope_base", sliding_rope_.theta},
                    {"full_attention_rope_base", full_rope_.theta},
                    {"num_kv_shared_layers", CountSharingLayers()},
                    {"use_double_wide_mlp", mlps.back()->size != mlps.front()->size},
                    {"per_layer_embed_dim", inputs ? inputs->size : 0},
                    {"per_layer_embed_vocab_size", inputs ? inputs->vocab_size : 0}});
  }

  void StateSparseGemma4() {
    Require(CountSharingLayers() == 0, "shared keys beside experts");
    Require(!config_.Has<LayerInputsConfig>(), "per-layer embeddings beside experts");
    StateLayerKinds();
    layers_["moe_router_pre_softmax"] = true;  // Bridge's router then normalises the scores
  }

  const DecoderConfig& config_;
  Json& model_;
  Json& layers_;
  const AttentionConfig& full_;
  const AttentionConfig& sliding_;
  const RopeSettings& full_rope_;
  const RopeSettings& sliding_rope_;
  absl::Status status_;
};

}  // namespace

bool IsGemma(const DecoderConfig& config) {
  return std::ranges::any_of(config.layers[0].blocks, [](const BlockConfig& block) {
    return block.norm_before && block.norm_after;
  });
}

absl::Status RestateAsGemma(const DecoderConfig& config, Json& model, Json& layers) {
  return GemmaSettings(config, model, layers).Run();
}

}  // namespace chorus::convert
