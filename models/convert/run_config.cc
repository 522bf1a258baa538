#include "models/convert/run_config.h"

#include <algorithm>
#include <cmath>

#include "models/convert/gemma_settings.h"
#include "models/convert/megatron_writer.h"
#include "models/convert/sparse_settings.h"
#include "models/convert/yaml_text.h"
#include "models/megatron/saved_maths.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

const char* ActivationName(const MlpConfig& mlp) {
  const Activation activation = mlp.activation;
  if (mlp.gate_shape.sharpness == kQuickGeluSharpness) return "quick_gelu";
  if (activation == Activation::kSilu) return "silu";
  if (activation == Activation::kRelu) return "relu";
  if (activation == Activation::kGelu) return "gelu";
  return activation == Activation::kSquaredRelu ? "squared_relu" : "fast_gelu";
}

// Megatron wants attention's sizes even of a model that has none.
AttentionConfig FirstAttention(const DecoderConfig& config) {
  if (const AttentionConfig* attention = config.Find<AttentionConfig>()) return *attention;
  const RecurrentConfig* recurrent = config.Find<RecurrentConfig>();
  const int dim = config.hidden_size;
  return {.heads = 1,
          .kv_heads = 1,
          .head_dim = dim,
          .scale = static_cast<float>(1 / std::sqrt(dim)),
          .gated = recurrent != nullptr && !recurrent->is_mamba()};
}

class RunConfigBuilder {
 public:
  explicit RunConfigBuilder(const DecoderConfig& config)
      : config_(config),
        attention_(FirstAttention(config)),
        latent_(config.Find<LatentConfig>()),
        hybrid_(UsualStack(config) == LayerStack::kHybrid) {}

  absl::StatusOr<RunConfig> Build(DType dtype, const HubOrigin& origin) && {
    NameClasses();
    AddFrame(dtype);
    AddAttention();
    if (const auto* experts = config_.Find<ExpertsConfig>()) AddExperts(*experts);
    if (const auto* recurrent = config_.Find<RecurrentConfig>()) AddRecurrent(*recurrent);
    IsGemma(config_) ? AddGemma() : AddRest();
    status_.Update(AddSparseAttention(config_, model_, layers_));
    RETURN_IF_ERROR(status_);

    Json tokenizer = {{"_target_", InBridge("training.tokenizers.config.TokenizerConfig")},
                      {"tokenizer_type", "HuggingFaceTokenizer"}};
    if (!origin.id.empty()) {
      // A provider, which has no inner level, has no such section either.
      (layers_.is_null() ? model_ : model_["extra_checkpoint_metadata"])
          .update({{"hf_model_id", origin.id}, {"hf_model_revision", origin.commit}});
      tokenizer["tokenizer_model"] = origin.id;
    }
    if (!layers_.is_null()) model_["transformer"] = std::move(layers_);
    return RunConfig{YamlText({{"model", model_}, {"tokenizer", tokenizer}}),
                     std::move(differences_)};
  }

 private:
  void Require(bool holds, std::string_view what) {
    if (!holds) status_.Update(Unsupported("Megatron has no setting for ", what));
  }

  // For each layer as Megatron counts them, whether one of its blocks passes the test.
  template <typename Test>
  Json LayerFlags(Test test) const {
    Json flags = Json::array();
    for (const LayerConfig& layer : config_.layers) {
      if (!hybrid_) {
        flags.push_back(int{std::ranges::any_of(layer.blocks, test)});
        continue;
      }
      for (const BlockConfig& block : layer.blocks) flags.push_back(int{test(block)});
    }
    return flags;
  }
  template <typename Kind>
  static bool Is(const BlockConfig& block) {
    return std::holds_alternative<Kind>(block.kind);
  }
  static char SymbolOf(const BlockConfig& block) {
    if (const auto* recurrent = std::get_if<RecurrentConfig>(&block.kind))
      return recurrent->is_mamba() ? 'M' : 'G';
    if (const auto* compressed = std::get_if<CompressedConfig>(&block.kind))
      return compressed->rate == 0 ? 'W' : compressed->indexer ? 'C' : 'H';
    if (Is<LatentConfig>(block)) return 'D';
    return Is<ExpertsConfig>(block) ? 'E' : Is<MlpConfig>(block) ? '-' : '*';
  }

  void NameClasses() {
    const auto name = [&](std::string_view config, std::string_view builder) {
      model_ = {{"_target_", InBridge(config)}, {"_builder_", InBridge(builder)}};
    };
    if (hybrid_ && attention_.gated) {
      name("models.qwen.modeling_qwen35.model_config.Qwen35HybridModelConfig",
           "models.qwen.modeling_qwen35.model_config.Qwen35HybridModelBuilder");
      model_["hybrid_stack_spec"] =
          Reference(InBridge("models.qwen.modeling_qwen35.hybrid.qwen35_hybrid_stack_spec"));
    } else if (hybrid_) {
      name("models.hybrid.model_config.BridgeHybridModelConfig",
           "models.hybrid.BridgeHybridModelBuilder");
    } else {
      name(latent_ ? "models.gpt.model_config.BridgeGPTMLAModelConfig"
                   : "models.gpt.model_config.BridgeGPTModelConfig",
           "models.gpt.gpt_builder.GPTModelBuilder");
    }
    layers_["_target_"] = InBridge(latent_ ? "models.transformer_config.MLATransformerConfig"
                                           : "models.transformer_config.TransformerConfig");
    if (!hybrid_) return;
    std::string pattern;
    for (const LayerConfig& layer : config_.layers) {
      for (const BlockConfig& block : layer.blocks) pattern += SymbolOf(block);
    }
    model_["hybrid_layer_pattern"] = pattern;
    layers_["is_hybrid_model"] = true;
  }

  void AddFrame(DType dtype) {
    Require(config_.embedding_scale == 1 || IsGemma(config_), "embedding_multiplier");
    Require(config_.residual_scale == 1, "residual_multiplier");
    Require(config_.logits_scale == 1, "logits_scaling");
    // add_bias_linear is for every linear in a layer, and add_qkv_bias for one of them.
    const MlpConfig& mlp = FirstMlp(config_);
    const NormConfig& norm = config_.final_norm;
    const bool biases = latent_ ? latent_->biases : attention_.output_bias;
    Require(biases == mlp.biases, biases ? "attention_bias without a bias in the MLP"
                                         : "mlp_bias without attention_bias");
    const ExpertsConfig* experts = config_.Find<ExpertsConfig>();
    Require(!experts || experts->expert.biases == biases,
            "attention_bias without a bias in the MLP");

    const bool learned = !config_.names.positions.empty();
    model_.update({{"vocab_size", config_.vocab_size},
                   {"should_pad_vocab", true},
                   {"make_vocab_size_divisible_by", kVocabularyMultiple},
                   {"seq_length", config_.context_length()},
                   {"share_embeddings_and_output_weights", config_.tied_embeddings},
                   {"position_embedding_type", learned ? "learned_absolute" : "none"}});
    const char* dtype_name = dtype == DType::kBF16  ? "torch.bfloat16"
                             : dtype == DType::kF16 ? "torch.float16"
                                                    : "torch.float32";
    layers_.update({{"num_layers", CountMegatronLayers(config_, UsualStack(config_))},
                    {"hetereogenous_dist_checkpoint", !StacksLayers(config_)},  // sic
                    {"hidden_size", config_.hidden_size},
                    {"ffn_hidden_size", mlp.size},
                    {"gated_linear_unit", mlp.gated()},
                    {"activation_func", ActivationName(mlp)},
                    {"normalization", norm.layer_norm ? "LayerNorm" : "RMSNorm"},
                    {"layernorm_epsilon", Shortest(config_.final_norm.epsilon)},
                    {"layernorm_zero_centered_gamma", norm.zero_centered},
                    {"add_bias_linear", biases},
                    {"add_qkv_bias", latent_ ? latent_->biases : attention_.qkv_bias},
                    {"hidden_dropout", 0.0},
                    {"attention_dropout", 0.0},
                    {"bf16", dtype == DType::kBF16},
                    {"fp16", dtype == DType::kF16},
                    {"params_dtype", Reference(dtype_name)}});
    const GateShape& gate = mlp.gate_shape;
    Require(gate.sharpness == 1 || gate.sharpness == kQuickGeluSharpness, "swiglu_alpha");
    if (gate.limit != 0) layers_["activation_func_clamp_value"] = Shortest(gate.limit);
    if (gate.up_shift != 0) layers_["glu_linear_offset"] = Shortest(gate.up_shift);
  }

  void AddGemma() {
    status_.Update(RestateAsGemma(config_, model_, layers_));
    const float epsilon = config_.final_norm.epsilon;
    const bool inside_linears = IsInsideLinear(config_.layers.back().blocks.front().norm_after);
    const float theirs = inside_linears ? kMegatronPostNormEpsilon : kMegatronValueEpsilon;
    if (theirs == epsilon) return;
    differences_.push_back(absl::StrCat("gives the norms ",
                                        inside_linears ? "after its projections" : "of the values",
                                        " an epsilon of ", theirs, ", not ", epsilon));
  }

  // What Gemma's classes would state in their own way.
  void AddRest() {
    Require(!config_.layers[0].blocks[0].norm_after, "norms after the blocks");
    Require(attention_.query_growth == 0, "llama_4_scaling_beta without a vision model");
    if (!config_.ropes.empty()) AddRope(config_.ropes[0]);
    const Json unrotated = LayerFlags([](const BlockConfig& block) {
      return Is<AttentionConfig>(block) && !std::get<AttentionConfig>(block.kind).rope;
    });
    if (!config_.ropes.empty() &&
        std::find(unrotated.begin(), unrotated.end(), 1) != unrotated.end())
      layers_["no_rope_freq"] = unrotated;
    if (attention_.norms_span_heads) {
      model_["transformer_layer_spec"] =
          Reference(InBridge("models.minimax_m2.minimax_m2_provider.minimax_m2_layer_spec"));
    }
  }

  void AddAttention() {
    const int heads = latent_ ? latent_->heads : attention_.heads;
    layers_.update({{"num_attention_heads", heads},
                    {"num_query_groups", latent_ ? heads : attention_.kv_heads},
                    {"kv_channels", attention_.head_dim},
                    {"qk_layernorm", static_cast<bool>(attention_.query_norm)},
                    {"attention_output_gate", attention_.gated}});
    if (latent_) return AddLatents(*latent_);
    if (!attention_.names.sinks.empty()) layers_["softmax_type"] = "learnable";
    int window = 0;
    bool all_slide = !config_.Has<RecurrentConfig>();
    for (const AttentionConfig* attention : config_.All<AttentionConfig>()) {
      Require(attention->scale == attention_.scale, "scale_attn_by_inverse_layer_idx");
      window = std::max(window, attention->window);
      all_slide = all_slide && attention->window > 0;
    }
    if (attention_.scale != static_cast<float>(1 / std::sqrt(attention_.head_dim))) {
      layers_["softmax_scale"] = Shortest(attention_.scale);
    }
    if (window == 0) return;
    layers_["window_size"] = {window - 1, 0};
    if (all_slide) return;
    layers_["window_attn_skip_freq"] = LayerFlags([](const BlockConfig& block) {
      return Is<AttentionConfig>(block) && std::get<AttentionConfig>(block.kind).window > 0;
    });
  }

  void AddLatents(const LatentConfig& latent) {
    Require(latent.rope_interleaved, "latent attention without rope_interleave");
    if (latent.norm_epsilon != config_.final_norm.epsilon) {
      differences_.push_back(absl::StrCat("gives the latents' norms an epsilon of ",
                                          config_.final_norm.epsilon, ", not ",
                                          latent.norm_epsilon));
    }
    // Core's own layers would normalise a query that has no latent.
    model_["transformer_layer_spec"] = {
        {"_target_", InBridge("models.deepseek.attention.get_deepseek_decoder_block_spec")},
        {"_partial_", true},
        {"use_transformer_engine", true}};
    layers_.update({{"multi_latent_attention", true},
                    {"qk_layernorm", true},
                    {"kv_channels", latent.value_dim},
                    {"q_lora_rank", latent.query_rank > 0 ? Json(latent.query_rank) : Json()},
                    {"kv_lora_rank", latent.latent_rank},
                    {"qk_head_dim", latent.plain_dim()},
                    {"qk_pos_emb_head_dim", latent.rope_dim},
                    {"v_head_dim", latent.value_dim}});
  }

  void AddRope(const Rope& rope) {
    const RopeSettings& settings = rope.settings;
    const std::string what = "this model's rope of type " + settings.type;
    model_["position_embedding_type"] = "rope";
    Json& owner = latent_ ? layers_ : model_;
    owner["rotary_base"] = settings.theta;
    if (latent_) {
      Require(settings.type == "default" || (settings.type == "yarn" && settings.truncate), what);
      layers_.update({{"rope_type", settings.type == "yarn" ? "yarn" : "rope"},
                      {"rotary_scaling_factor", settings.factor}});
    } else {
      // Megatron rounds the product down, so the share must not fall short of it.
      const auto rotated = static_cast<double>(2 * rope.frequencies.size());
      const double share = rotated / attention_.head_dim;
      Require(share == 1 || settings.type != "yarn", "YaRN on a part of each head");
      model_["rotary_percent"] =
          share * attention_.head_dim < rotated ? std::nextafter(share, 1) : share;
    }
    if (settings.type == "yarn") {
      AddYarn(rope);
    } else if (settings.type == "linear") {
      model_["seq_len_interpolation_factor"] = settings.factor;
    } else if (settings.type == "llama3") {
      Require(!hybrid_ && settings.few_turns == 1 && settings.many_turns == 4 &&
                  settings.original_context == 8192,
              what);
      model_.update({{"rope_scaling", true}, {"rope_scaling_factor", settings.factor}});
    } else {
      Require(settings.type == "default", what);
    }
  }

  void AddYarn(const Rope& rope) {
    const RopeSettings& settings = rope.settings;
    // Megatron turns each weight w into a gain of 1 + 0.1 w ln(factor). It scales the cosines by
    // the first gain over the second, and latent attention's logits by the square of the second.
    const double slope = 0.1 * std::log(std::max(settings.factor, 1.0));
    const double second = latent_ ? std::sqrt(rope.logit_gain) : 1;
    const auto weight = [&](double gain) {
      if (slope == 0) return 1.0;
      const double exact = (gain - 1) / slope;
      const double round = std::round(exact * 1e4) / 1e4;
      return std::abs(round - exact) * slope < 2e-7 ? round : exact;
    };
    Require(slope > 0 || rope.scale == 1, "an attention_factor without a factor above 1");
    const std::string prefix = latent_ ? "" : "yarn_";
    layers_[prefix + "original_max_position_embeddings"] = settings.original_context;
    layers_[prefix + "beta_fast"] = settings.many_turns;
    layers_[prefix + "beta_slow"] = settings.few_turns;
    layers_[prefix + "mscale"] = weight(rope.scale * second);
    layers_[prefix + "mscale_all_dim"] = weight(second);
    if (latent_) return;
    model_["position_embedding_type"] = "yarn";
    layers_.update({{"yarn_rotary_scaling_factor", settings.factor},
                    {"yarn_correction_range_round_to_int", settings.truncate}});
  }

  void AddExperts(const ExpertsConfig& experts) {
    const RoutingRule& rule = experts.routing;
    const bool softmax = rule.scoring == Scoring::kSoftmax;
    const char* scoring = rule.scoring == Scoring::kSigmoid ? "sigmoid" : "sqrtsoftplus";
    Require(softmax || rule.normalize == (rule.top_k > 1), "this model's norm_topk_prob");
    Require(!softmax || rule.top_k > 1 || !rule.normalize, "one expert with a normalised score");
    layers_.update(
        {{"num_moe_experts", experts.count},
         {"moe_ffn_hidden_size", experts.expert.size},
         {"moe_layer_freq", StacksLayers(config_) ? Json(1) : LayerFlags(Is<ExpertsConfig>)},
         {"moe_router_topk", rule.top_k},
         {"moe_router_score_function", softmax ? "softmax" : scoring},
         {"moe_router_pre_softmax", !softmax || !rule.normalize},
         {"moe_router_enable_expert_bias", !experts.names.choice_bias.empty()},
         {"moe_router_dtype", "fp32"}});
    if (experts.latent_size > 0) layers_["moe_latent_size"] = experts.latent_size;
    if (rule.scale != 1) layers_["moe_router_topk_scaling_factor"] = Shortest(rule.scale);
    if (rule.top_groups < rule.groups) {
      layers_.update(
          {{"moe_router_num_groups", rule.groups}, {"moe_router_group_topk", rule.top_groups}});
    }
    if (!ScoresGroupsAlike(rule)) {
      differences_.push_back(absl::StrCat("scores a group of experts by its best ",
                                          rule.top_k / rule.top_groups, ", not 2"));
    }
    if (experts.shared.size == 0) return;
    layers_.update({{"moe_shared_expert_intermediate_size", experts.shared.size},
                    {"moe_shared_expert_gate", !experts.names.shared_switch.empty()}});
  }

  void AddRecurrent(const RecurrentConfig& recurrent) {
    const RecurrentShape& shape = recurrent.shape;
    if (shape.rule == RecurrenceRule::kGatedDelta) {
      layers_.update({{kAttentionVariant, "gdn"},
                      {"linear_attention_freq", LayerFlags(Is<RecurrentConfig>)},
                      {"linear_conv_kernel_dim", shape.conv_width},
                      {"linear_key_head_dim", shape.key_dim},
                      {"linear_value_head_dim", shape.value_dim},
                      {"linear_num_key_heads", shape.key_heads},
                      {"linear_num_value_heads", shape.heads}});
      return;
    }
    Require(shape.conv_width == 4, "mamba_d_conv");
    Require(recurrent.conv_bias, "mamba_conv_bias");
    Require(!recurrent.input_bias && !recurrent.output_bias, "mamba_proj_bias");
    Require(recurrent.least_step == 0 && std::isinf(recurrent.most_step), "time_step_limit");
    const float epsilon = recurrent.norm_epsilon;
    if (epsilon != static_cast<float>(kMegatronMambaEpsilon)) {
      differences_.push_back(absl::StrCat("gives Mamba's norm an epsilon of ",
                                          kMegatronMambaEpsilon, ", not ", epsilon));
    }
    layers_.update({{"mamba_num_heads", shape.heads},
                    {"mamba_head_dim", shape.value_dim},
                    {"mamba_num_groups", shape.key_heads},
                    {"mamba_state_dim", shape.key_dim}});
  }

  const DecoderConfig& config_;
  AttentionConfig attention_;
  const LatentConfig* latent_;
  bool hybrid_;
  Json model_;
  Json layers_;  // the TransformerConfig
  std::vector<std::string> differences_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<RunConfig> BuildRunConfig(const DecoderConfig& config, DType dtype,
                                         const HubOrigin& origin) {
  return RunConfigBuilder(config).Build(dtype, origin);
}

}  // namespace chorus::convert
