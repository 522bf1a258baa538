#include "models/decoder/same_maths.h"

#include <algorithm>
#include <type_traits>

#include "util/status.h"

namespace chorus {
namespace {

// Keeps the first difference. So that no new setting goes unchecked, each part of a config is
// either taken apart by a structured binding, or in the end compared as a whole.
class MathsComparison {
 public:
  explicit MathsComparison(const DecoderConfig& old)
      : old_(old), gpt2_(!old.names.positions.empty()) {}

  absl::Status Run(const DecoderConfig& config) {
    // The loader compares how the weights are quantised, matrix by matrix.
    [[maybe_unused]] const auto& [vocab_size, hidden_size, max_positions, layers, ropes, final_norm,
                                  final_gates, tied_embeddings, first_layers_only, embedding_scale,
                                  residual_scale, logits_scale, logits_cap, names, quantization] =
        config;
    Expect("model_type", final_norm.layer_norm == old_.final_norm.layer_norm &&
                             final_norm.zero_centered == old_.final_norm.zero_centered &&
                             config.Has<LatentConfig>() == old_.Has<LatentConfig>());
    Compare("vocab_size", vocab_size, old_.vocab_size);
    Compare(gpt2_ ? "n_embd" : "hidden_size", hidden_size, old_.hidden_size);
    Compare(gpt2_ ? "n_layer" : "num_hidden_layers", layers.size(), old_.layers.size());
    if (gpt2_) Compare("n_positions", max_positions, old_.max_positions);
    CompareNorm(final_norm, old_.final_norm);
    Expect("hc_mult, hc_eps or hc_sinkhorn_iters", final_gates == old_.final_gates);
    Compare("tie_word_embeddings", tied_embeddings, old_.tied_embeddings);
    Compare("embedding_multiplier", embedding_scale, old_.embedding_scale);
    Compare("residual_multiplier", residual_scale, old_.residual_scale);
    Compare("logits_scaling", 1 / logits_scale, 1 / old_.logits_scale);
    Compare("final_logit_softcapping", logits_cap, old_.logits_cap);
    Expect("position_embedding_type", ropes.size() == old_.ropes.size());
    if (!status_.ok()) return status_;
    for (size_t i = 0; i < layers.size(); ++i) CompareLayer(layers[i], old_.layers[i]);
    for (size_t i = 0; i < ropes.size(); ++i) CompareRope(ropes[i], old_.ropes[i]);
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

  void CompareNorm(const NormConfig& norm, const NormConfig& old) {
    Expect("model_type", static_cast<bool>(norm) == static_cast<bool>(old));
    Compare(gpt2_ ? "layer_norm_epsilon" : "rms_norm_eps", norm.epsilon, old.epsilon);
  }

  void CompareRope(const Rope& rope, const Rope& old) {
    Compare("rope_theta", static_cast<float>(rope.settings.theta),
            static_cast<float>(old.settings.theta));
    Expect("partial_rotary_factor", rope.frequencies.size() == old.frequencies.size());
    // Under dynamic rope and YaRN, the frequencies may follow from the context too.
    Expect("rope_parameters (rope_scaling)",
           rope.frequencies == old.frequencies && rope.long_frequencies == old.long_frequencies &&
               rope.scale == old.scale && rope.usual_length == old.usual_length &&
               (rope.usual_length == 0 || rope.settings.factor == old.settings.factor));
  }

  void CompareLayer(const LayerConfig& layer, const LayerConfig& old) {
    Expect("layer_types", !layer.Find<RecurrentConfig>() == !old.Find<RecurrentConfig>());
    Expect("which layers have experts (first_k_dense_replace, mlp_only_layers or model_type)",
           !layer.Find<ExpertsConfig>() == !old.Find<ExpertsConfig>());
    const auto kind = [](const BlockConfig& block) { return block.kind.index(); };
    Expect("model_type", layer.scale == old.scale &&
                             std::ranges::equal(layer.blocks, old.blocks, {}, kind, kind));
    for (size_t i = 0; status_.ok() && i < layer.blocks.size(); ++i) {
      const auto& [block, norm_before, norm_after, gates] = layer.blocks[i];
      Expect("model_type", gates == old.blocks[i].gates);
      CompareNorm(norm_before, old.blocks[i].norm_before);
      CompareNorm(norm_after, old.blocks[i].norm_after);
      std::visit(
          [&]<typename Kind>(const Kind& config) {
            CompareBlock(config, std::get<Kind>(old.blocks[i].kind));
          },
          block);
    }
  }

  template <typename Kind>
  void CompareBlock(const Kind& block, const Kind& old) {
    Expect("a setting of the layers", block == old);
  }

  void CompareBlock(AttentionConfig block, const AttentionConfig& old) {
    Compare(gpt2_ ? "n_head" : "num_attention_heads", block.heads, old.heads);
    Compare("num_key_value_heads", block.kv_heads, old.kv_heads);
    Compare("head_dim", block.head_dim, old.head_dim);
    Compare("attention_bias", block.qkv_bias, old.qkv_bias);
    Compare("attention_bias", block.output_bias, old.output_bias);
    CompareScale(block.scale, old.scale);
    // A window that spans the whole context hides nothing.
    const auto reach = [&](int keys) { return keys < old_.context_length() ? keys : 0; };
    Compare("a layer's sliding_window", reach(block.window), reach(old.window));
    block.window = old.window;
    Expect("model_type, or a setting of its attention,", block == old);
  }

  void CompareScale(float scale, float old) {
    Compare(gpt2_ ? "attention's scale (scale_attn_weights or scale_attn_by_inverse_layer_idx)"
                  : "attention's scale (attention_multiplier or rope_parameters)",
            scale, old);
  }

  void CompareBlock(const LatentConfig& latent, const LatentConfig& old) {
    Compare("num_attention_heads", latent.heads, old.heads);
    Compare("q_lora_rank", latent.query_rank, old.query_rank);
    Compare("kv_lora_rank", latent.latent_rank, old.latent_rank);
    Compare("qk_rope_head_dim", latent.rope_dim, old.rope_dim);
    Compare("qk_nope_head_dim + qk_rope_head_dim", latent.head_dim, old.head_dim);
    Compare("v_head_dim", latent.value_dim, old.value_dim);
    Compare("rope_interleave", latent.rope_interleaved, old.rope_interleaved);
    Compare("attention_bias", latent.biases, old.biases);
    Compare("the latents' epsilon (Megatron's layernorm_epsilon, and 1e-06 in transformers)",
            latent.norm_epsilon, old.norm_epsilon);
    CompareScale(latent.scale, old.scale);
    Expect("a setting of the indexer (index_topk, index_n_heads, index_head_dim or indexer_types)",
           latent.indexer == old.indexer && latent.borrows_choice == old.borrows_choice);
    Expect("a setting of latent attention", latent == old);
  }

  void CompareBlock(const MlpConfig& mlp, const MlpConfig& old) {
    CompareMlp(gpt2_ ? "n_inner" : "intermediate_size", mlp, old);
  }

  void CompareMlp(std::string_view size_key, const MlpConfig& mlp, const MlpConfig& old) {
    const auto& [size, activation, gate_shape, biases, names] = mlp;
    Compare(size_key, size, old.size);
    if (size == 0) return;
    Expect(gpt2_ ? "activation_function" : "hidden_act", activation == old.activation);
    Expect("swiglu_limit or swiglu_alpha", gate_shape == old.gate_shape);
    Compare("mlp_bias", biases, old.biases);
    Expect("model_type", mlp.gated() == old.gated());
  }

  void CompareBlock(const ExpertsConfig& experts, const ExpertsConfig& old) {
    const auto& [count, expert, shared, routing, router_bias, router_scale, latent_size, vocab_size,
                 norms, names] = experts;
    const auto& [top_k, scoring, groups, top_groups, normalize, scale] = routing;
    Compare("the number of experts", count, old.count);
    CompareMlp("an expert's intermediate size", expert, old.expert);
    CompareMlp("the shared expert's intermediate size", shared, old.shared);
    Compare("num_experts_per_tok", top_k, old.routing.top_k);
    Expect("scoring_func", scoring == old.routing.scoring);
    if (top_groups < groups || old.routing.top_groups < old.routing.groups) {
      Compare("n_group", groups, old.routing.groups);
      Compare("topk_group", top_groups, old.routing.top_groups);
    }
    Compare("norm_topk_prob", normalize, old.routing.normalize);
    Compare("routed_scaling_factor", scale, old.routing.scale);
    Compare("moe_latent_size", latent_size, old.latent_size);
    Expect("num_hash_layers or mlp_layer_types", vocab_size == old.vocab_size);
    Expect("model_type", router_bias == old.router_bias && router_scale == old.router_scale &&
                             norms == old.norms &&
                             names.choice_bias.empty() == old.names.choice_bias.empty());
  }

  void CompareBlock(const RecurrentConfig& recurrent, const RecurrentConfig& old) {
    [[maybe_unused]] const auto& [shape, conv_bias, input_bias, output_bias, least_step, most_step,
                                  epsilon, module, inputs_by_key_head] = recurrent;
    const auto& [rule, heads, key_heads, key_dim, value_dim, conv_width] = shape;
    Expect("model_type", rule == old.shape.rule);
    const bool mamba = recurrent.is_mamba();
    Compare(mamba ? "mamba_n_heads" : "linear_num_value_heads", heads, old.shape.heads);
    Compare(mamba ? "mamba_n_groups" : "linear_num_key_heads", key_heads, old.shape.key_heads);
    Compare(mamba ? "mamba_d_state" : "linear_key_head_dim", key_dim, old.shape.key_dim);
    Compare(mamba ? "mamba_d_head" : "linear_value_head_dim", value_dim, old.shape.value_dim);
    Compare(mamba ? "mamba_d_conv" : "linear_conv_kernel_dim", conv_width, old.shape.conv_width);
    Compare("mamba_conv_bias", conv_bias, old.conv_bias);
    Compare("mamba_proj_bias", input_bias, old.input_bias);
    Compare("mamba_proj_bias", output_bias, old.output_bias);
    Expect("time_step_limit", least_step == old.least_step && most_step == old.most_step);
    Compare("the epsilon of Mamba's norm (rms_norm_eps, and 1e-05 in Megatron)", epsilon,
            old.norm_epsilon);
  }

  const DecoderConfig& old_;
  bool gpt2_;
  absl::Status status_;
};

}  // namespace

absl::Status CheckSameMaths(const DecoderConfig& config, const DecoderConfig& running) {
  return MathsComparison(running).Run(config);
}

}  // namespace chorus
