#include "models/decoder/same_maths.h"

#include <type_traits>

#include "util/status.h"

namespace chorus {
namespace {

// Keeps the first difference. Each part of a config is taken apart by a structured binding, so
// that a new member does not compile until it has been considered here.
class MathsComparison {
 public:
  absl::Status Run(const DecoderConfig& config, const DecoderConfig& old) {
    [[maybe_unused]] const auto& [vocab_size, hidden_size, mlp_size, heads, kv_heads, head_dim,
                                  max_positions, layers, rope, experts, latent, recurrent,
                                  activation, layer_norm, norm_epsilon, zero_centered_norms,
                                  attention_gate, qkv_bias, attention_output_bias, mlp_bias,
                                  tied_embeddings, first_layers_only, embedding_scale,
                                  residual_scale, logits_scale, names, quantization] = config;
    // The loader compares how the weights are quantised, matrix by matrix.
    Expect("model_type", layer_norm == old.layer_norm && attention_gate == old.attention_gate &&
                             zero_centered_norms == old.zero_centered_norms &&
                             latent.has_value() == old.latent.has_value());
    const bool gpt2 = layer_norm;
    Compare("vocab_size", vocab_size, old.vocab_size);
    Compare(gpt2 ? "n_embd" : "hidden_size", hidden_size, old.hidden_size);
    Compare(gpt2 ? "n_layer" : "num_hidden_layers", layers.size(), old.layers.size());
    if (std::ranges::count(layers, false, &LayerConfig::sparse) > 0)
      Compare(gpt2 ? "n_inner" : "intermediate_size", mlp_size, old.mlp_size);
    Compare(gpt2 ? "n_head" : "num_attention_heads", heads, old.heads);
    Compare("num_key_value_heads", kv_heads, old.kv_heads);
    if (latent && old.latent) CompareLatents(*latent, *old.latent);
    Compare(latent ? "qk_nope_head_dim + qk_rope_head_dim" : "head_dim", head_dim, old.head_dim);
    if (!names.positions.empty()) Compare("n_positions", max_positions, old.max_positions);
    Expect(gpt2 ? "activation_function" : "hidden_act", activation == old.activation);
    Compare(gpt2 ? "layer_norm_epsilon" : "rms_norm_eps", norm_epsilon, old.norm_epsilon);
    Compare("attention_bias", qkv_bias, old.qkv_bias);
    Compare("attention_bias", attention_output_bias, old.attention_output_bias);
    Compare("mlp_bias", mlp_bias, old.mlp_bias);
    Compare("tie_word_embeddings", tied_embeddings, old.tied_embeddings);
    Compare("embedding_multiplier", embedding_scale, old.embedding_scale);
    Compare("residual_multiplier", residual_scale, old.residual_scale);
    Compare("logits_scaling", 1 / logits_scale, 1 / old.logits_scale);
    Expect("position_embedding_type", rope.has_value() == old.rope.has_value());
    if (rope && old.rope) CompareRope(*rope, *old.rope);
    for (size_t i = 0; i < std::min(layers.size(), old.layers.size()); ++i)
      CompareLayer(layers[i], old.layers[i], old);
    if (experts && old.experts) CompareExperts(*experts, *old.experts);
    if (recurrent && old.recurrent) CompareRecurrence(*recurrent, *old.recurrent, norm_epsilon);
    return status_;
  }

 private:
  void Expect(std::string_view key, bool same) {
    if (!same) status_.Update(Invalid(key, " differs from the running model's"));
  }

  template <typename T>
  void Compare(std::string_view key, T value, T old) {
    if (value == old) return;
    const auto text = [](T shown) {
      if constexpr (std::is_same_v<T, bool>) return std::string(shown ? "true" : "false");
      return absl::StrCat(shown);
    };
    status_.Update(Invalid(key, " is ", text(value), ", and the running model has ", text(old)));
  }

  void CompareRope(const Rope& rope, const Rope& old) {
    Compare("rope_theta", static_cast<float>(rope.settings.theta),
            static_cast<float>(old.settings.theta));
    Expect("partial_rotary_factor", rope.frequencies.size() == old.frequencies.size());
    // Under dynamic rope and YaRN, the frequencies may follow from the context too.
    Expect("rope_parameters (rope_scaling)",
           rope.frequencies == old.frequencies && rope.scale == old.scale &&
               rope.usual_length == old.usual_length &&
               (rope.usual_length == 0 || rope.settings.factor == old.settings.factor));
  }

  void CompareLayer(const LayerConfig& layer, const LayerConfig& old, const DecoderConfig& model) {
    const auto& [attention_scale, window, recurrent, sparse] = layer;
    Expect("layer_types", recurrent == old.recurrent);
    Expect("which layers have experts (first_k_dense_replace, mlp_only_layers or model_type)",
           sparse == old.sparse);
    if (recurrent) return;
    Compare(model.layer_norm ? "attention's scale (scale_attn_weights or "
                               "scale_attn_by_inverse_layer_idx)"
                             : "attention's scale (attention_multiplier or rope_parameters)",
            attention_scale, old.attention_scale);
    // A window that spans the whole context hides nothing.
    const auto reach = [&](int keys) { return keys < model.context_length() ? keys : 0; };
    Compare("a layer's sliding_window", reach(window), reach(old.window));
  }

  void CompareLatents(const LatentConfig& latent, const LatentConfig& old) {
    const auto& [query_rank, latent_rank, rope_dim, value_dim, interleaved, epsilon] = latent;
    Compare("q_lora_rank", query_rank, old.query_rank);
    Compare("kv_lora_rank", latent_rank, old.latent_rank);
    Compare("qk_rope_head_dim", rope_dim, old.rope_dim);
    Compare("v_head_dim", value_dim, old.value_dim);
    Compare("rope_interleave", interleaved, old.rope_interleaved);
    Compare("the latents' epsilon (Megatron's layernorm_epsilon, and 1e-06 in transformers)",
            epsilon, old.norm_epsilon);
  }

  void CompareExperts(const ExpertsConfig& experts, const ExpertsConfig& old) {
    const auto& [count, size, routing, shared_size] = experts;
    const auto& [top_k, scoring, groups, top_groups, normalize, scale] = routing;
    Compare("the number of experts", count, old.count);
    Compare("an expert's intermediate size", size, old.size);
    Compare("the shared expert's intermediate size", shared_size, old.shared_size);
    Compare("num_experts_per_tok", top_k, old.routing.top_k);
    Expect("scoring_func", scoring == old.routing.scoring);
    if (top_groups < groups || old.routing.top_groups < old.routing.groups) {
      Compare("n_group", groups, old.routing.groups);
      Compare("topk_group", top_groups, old.routing.top_groups);
    }
    Compare("norm_topk_prob", normalize, old.routing.normalize);
    Compare("routed_scaling_factor", scale, old.routing.scale);
  }

  void CompareRecurrence(const RecurrentConfig& recurrent, const RecurrentConfig& old,
                         float usual_epsilon) {
    const auto& [shape, conv_bias, projection_bias, least_step, most_step, epsilon] = recurrent;
    const auto& [rule, heads, key_heads, key_dim, value_dim, conv_width] = shape;
    Expect("model_type", rule == old.shape.rule);
    const bool mamba = rule == RecurrenceRule::kMamba2;
    Compare(mamba ? "mamba_n_heads" : "linear_num_value_heads", heads, old.shape.heads);
    Compare(mamba ? "mamba_n_groups" : "linear_num_key_heads", key_heads, old.shape.key_heads);
    Compare(mamba ? "mamba_d_state" : "linear_key_head_dim", key_dim, old.shape.key_dim);
    Compare(mamba ? "mamba_d_head" : "linear_value_head_dim", value_dim, old.shape.value_dim);
    Compare(mamba ? "mamba_d_conv" : "linear_conv_kernel_dim", conv_width, old.shape.conv_width);
    Compare("mamba_conv_bias", conv_bias, old.conv_bias);
    Compare("mamba_proj_bias", projection_bias, old.projection_bias);
    Expect("time_step_limit", least_step == old.least_step && most_step == old.most_step);
    Compare("the epsilon of Mamba's norm (rms_norm_eps, and 1e-05 in Megatron)",
            epsilon.value_or(usual_epsilon), old.norm_epsilon.value_or(usual_epsilon));
  }

  absl::Status status_;
};

}  // namespace

absl::Status CheckSameMaths(const DecoderConfig& config, const DecoderConfig& running) {
  return MathsComparison().Run(config, running);
}

}  // namespace chorus
