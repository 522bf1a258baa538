#include "models/megatron/hf_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "models/config/config_reader.h"
#include "models/families/common.h"
#include "models/megatron/hf_families.h"
#include "models/megatron/hf_gemma.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"
#include "util/status.h"

namespace chorus {
namespace {

// How the names of classes start. Bridge's other providers and configs add maths in their code, of
// which their settings say nothing.
constexpr std::array kKnownProviders = {
    "GPT",          "BridgeGPT",         "Llama",  "CodeLlama",
    "Mistral",      "Mixtral",           "Qwen2",  "Qwen3",
    "MLA",          "DeepSeekV3",        "Mamba",  "Hybrid",
    "BridgeHybrid", "TransformerConfig", "Gemma3", "Gemma4",
    "Ministral3",   "KimiK25VL",         "GLM5",   "DeepSeekV4"};
// The last word of Megatron-LM's --spec, or of a function of Bridge's that only picks Core's
// layers or those of a SavedCode.
constexpr std::array kKnownSpecs = {
    "local",
    "default_layer_spec",
    "local_layer_spec",
    "transformer_engine_layer_spec",
    "transformer_engine_full_layer_spec",
    "modelopt_transformer_layer_spec",
    "quantization_layer_spec",
    "get_deepseek_decoder_block_spec",
    "mamba_stack_spec",
    "get_default_mamba_stack_spec",
    "transformer_engine_mamba_stack_spec",
    "modelopt_mamba_stack_spec",
    "hybrid_stack_spec",
    "get_default_hybrid_stack_spec",
    "transformer_engine_hybrid_stack_spec",
    "modelopt_hybrid_stack_spec",
    "qwen35_hybrid_stack_spec",
    "gemma3_layer_spec",
    "gemma4_block_spec",
    "gemma4_moe_layer_spec",
    "minimax_m2_layer_spec",
    "ministral_layer_spec",
    "glm_hybrid_stack_spec",
};

class Translator {
 public:
  Translator(const MegatronSettings& settings, int tokenizer_size)
      : saved_(settings.values),
        from_arguments_(settings.from_arguments),
        vocab_size_(saved_.Count("vocab_size", tokenizer_size)),
        layers_(saved_.Count("num_layers")),
        hidden_(saved_.Count("hidden_size")),
        heads_(saved_.Count("num_attention_heads")),
        kv_heads_(saved_.Flag("group_query_attention", true)
                      ? saved_.Count("num_query_groups", heads_)
                      : heads_),
        head_dim_(saved_.Count("kv_channels", hidden_ / heads_)),
        mlp_size_(saved_.Count("ffn_hidden_size")),
        positions_(saved_.Count(Either(saved_, "max_position_embeddings", "seq_length"))),
        epsilon_(ReadSavedEpsilon(saved_)),
        biases_(saved_.Flag("add_bias_linear", true)),
        tied_(from_arguments_ ? !saved_.Flag("untie_embeddings_and_output_weights", false)
                              : saved_.Flag("share_embeddings_and_output_weights", true)),
        gate_key_(from_arguments_ ? "swiglu" : "gated_linear_unit"),
        gated_(saved_.Flag(gate_key_, false) || saved_.Flag("quick_geglu", false)),
        zero_centred_(settings.IsZeroCentred().value_or(false)),
        code_(ReadSavedCode(saved_)) {}

  absl::StatusOr<Json> Run() && {
    RefuseCustomCode();
    RETURN_IF_ERROR(CheckTokenizerSize());
    const double usual_scale = 1 / std::sqrt(head_dim_);
    if (!IsGemmaCode(code_) &&
        std::abs(saved_.Positive("softmax_scale", usual_scale) / usual_scale - 1) > 1e-6) {
      saved_.Refuse("softmax_scale");
    }
    const std::string norm = saved_.Text("normalization", "LayerNorm");
    if (norm != "RMSNorm" && norm != "LayerNorm") saved_.Refuse("normalization");
    Json config =
        norm == "RMSNorm" || HasSavedRope(saved_) ? LlamaLike(norm == "LayerNorm") : Gpt2();
    config["vocab_size"] = vocab_size_;
    config["tie_word_embeddings"] = tied_;
    RETURN_IF_ERROR(saved_.status());
    return config;
  }

 private:
  // Too small a tokenizer would silently cut trained rows off the embedding.
  absl::Status CheckTokenizerSize() {
    if (saved_.Has("vocab_size") || vocab_size_ == 0 || !saved_.Has("padded_vocab_size")) {
      return absl::OkStatus();
    }
    const int padded = saved_.Count("padded_vocab_size");
    const int64_t unit = int64_t{saved_.Count("make_vocab_size_divisible_by", 128)} *
                         saved_.Count("tensor_model_parallel_size", 1);
    // Some models, such as Qwen, keep a few spare rows besides.
    if (padded - vocab_size_ < std::max<int64_t>(unit, padded / 50)) return absl::OkStatus();
    return Invalid(
        "the tokenizer has ", vocab_size_, " tokens, and the checkpoint's embedding has ", padded,
        " rows, more than padding explains; give the --tokenizer that it was trained with, or "
        "--config-overrides '{\"vocab_size\": N}'");
  }

  void RefuseCustomCode() {
    for (const char* key : {"_target_", kTransformerClass}) {
      const std::string name = TargetName(saved_.Find(key));
      const auto matches = [&](const char* known) { return name.starts_with(known); };
      if (!name.empty() && std::ranges::none_of(kKnownProviders, matches)) {
        saved_.Refuse(key, "chorus does not know what " + name + " computes");
      }
    }
    const auto require_known = [&](const char* key, const Json& spec) {
      const std::string name = TargetName(&spec);
      if (std::ranges::count(kKnownSpecs, name) > 0) return;
      saved_.Refuse(key, "chorus does not know what the layers of " + name + " compute");
    };
    if (const Json* spec = saved_.Find("spec"); IsOn(spec)) require_known("spec", spec->back());
    for (const char* key : kLayerSpecKeys) {
      if (!saved_.Has(key)) continue;
      for (const Json& spec : *saved_.Find(key)) require_known(key, spec);
    }
  }

  std::string ActivationName() { return ReadSavedActivation(saved_, from_arguments_); }

  Json Gpt2() {
    const auto require = [&](bool holds, const char* key) {
      if (!holds) saved_.Refuse(key, "with LayerNorm and no rope, chorus implements only GPT-2");
    };
    require(saved_.Text("position_embedding_type", "learned_absolute") == "learned_absolute",
            "position_embedding_type");
    require(!gated_, gate_key_);
    require(biases_, "add_bias_linear");
    require(kv_heads_ == heads_, "num_query_groups");
    require(int64_t{head_dim_} * heads_ == hidden_, "kv_channels");
    for (const char* key : {"qk_layernorm", "window_size", ExpertCountKey(saved_),
                            "multi_latent_attention", "attention_output_gate", kAttentionVariant}) {
      require(!IsOn(saved_.Find(key)), key);
    }
    return {{"architectures", Json::array({"GPT2LMHeadModel"})},
            {"model_type", "gpt2"},
            {"n_layer", layers_},
            {"n_embd", hidden_},
            {"n_head", heads_},
            {"n_inner", mlp_size_},
            {"n_positions", positions_},
            {"activation_function", ActivationName()},
            {"layer_norm_epsilon", epsilon_}};
  }

  Json LlamaLike(bool layer_norm) {
    const bool needs_no_positions = !ReadHybridPattern(saved_).empty() &&
                                    saved_.Text("position_embedding_type", "none") == "none";
    if (!HasSavedRope(saved_) && !needs_no_positions) {
      saved_.Refuse("position_embedding_type", "with RMSNorm, chorus implements rope and yarn");
    }
    Json config = {{"num_hidden_layers", layers_},
                   {"hidden_size", hidden_},
                   {"intermediate_size", mlp_size_},
                   {"num_attention_heads", heads_},
                   {"num_key_value_heads", kv_heads_},
                   {"head_dim", head_dim_},
                   {"max_position_embeddings", positions_},
                   {"rope_parameters", ReadSavedRope(saved_, from_arguments_)}};
    if (IsGemmaCode(code_)) {
      BecomeGemma(saved_, config);
    } else {
      layer_norm ? ChooseWithLayerNorm(config) : ChooseWithRmsNorm(config);
      if (saved_.Has("window_size")) AddWindow(config);
      AddSpecialBlocks(saved_, gated_, config);
    }
    const FamilyKeys keys = KeysOfFamily(config["model_type"].get<std::string>());
    config[keys.activation] = ActivationName();
    // The same function, under the only name that some programs accept for Gemma.
    if (IsGemmaCode(code_) && config[keys.activation] == "gelu_new")
      config[keys.activation] = "gelu_pytorch_tanh";
    config[keys.epsilon] = epsilon_;
    return config;
  }

  void RequireOff(std::initializer_list<const char*> keys, std::string_view beside) {
    for (const char* key : keys) {
      if (IsOn(saved_.Find(key))) saved_.Refuse(key, absl::StrCat("no family has that ", beside));
    }
  }

  void NameWithBiases(const char* model_type, const char* architecture, Json& config) {
    config.update(NameFamily(model_type, architecture));
    config.update({{"attention_bias", biases_}, {"mlp_bias", biases_}});
  }

  void ChooseWithLayerNorm(Json& config) {
    RequireOff({"qk_layernorm", "no_rope_freq", "window_attn_skip_freq"}, "with LayerNorm");
    const double share = ReadSavedRotaryShare(saved_);
    const bool qkv_bias = saved_.Flag("add_qkv_bias", false);
    if (!gated_ && !biases_) RequireOff({"add_qkv_bias"}, "as the only bias of an ungated model");
    // Nemotron's scales are zero-centred, and a shift would cost others their last bits.
    if (!gated_ && share == 1 && (!zero_centred_ || saved_.Has("window_size"))) {
      config.update(NameFamily("starcoder2", "Starcoder2ForCausalLM"));
      config["use_bias"] = biases_;
      return;
    }
    RequireOff({"window_size"}, "with LayerNorm and a gate or partial rope");
    config["rope_parameters"]["partial_rotary_factor"] = share;
    if (!gated_) return NameWithBiases("nemotron", "NemotronForCausalLM", config);
    if (biases_) saved_.Refuse("add_bias_linear", "no family has that with LayerNorm and a gate");
    if (int64_t{head_dim_} * heads_ != hidden_)
      saved_.Refuse("kv_channels", "with LayerNorm and a gate, the heads must fill hidden_size");
    config.update(NameFamily("stablelm", "StableLmForCausalLM"));
    config["use_qkv_bias"] = qkv_bias;
  }

  // With experts, this is only a start.
  void ChooseWithRmsNorm(Json& config) {
    const bool qkv_bias = saved_.Flag("add_qkv_bias", false);
    const bool dense = !IsOn(saved_.Find(ExpertCountKey(saved_)));
    if (!gated_) {
      RequireOff({"qk_layernorm", "window_size"}, "with RMSNorm and no gate");
      if (!biases_) RequireOff({"add_qkv_bias"}, "as the only bias of an ungated model");
      NameWithBiases("arcee", "ArceeForCausalLM", config);
    } else if (saved_.Flag("qk_layernorm", false)) {
      if (dense && (biases_ || qkv_bias))
        saved_.Refuse("qk_layernorm", "chorus has that only without biases");
      config.update(NameFamily("qwen3", "Qwen3ForCausalLM"));
    } else if (qkv_bias && !biases_) {
      config.update(NameFamily("qwen2", "Qwen2ForCausalLM"));
    } else if (code_ == SavedCode::kMinistral3) {
      config.update(NameFamily("ministral3", "Ministral3ForCausalLM"));
      config["rope_parameters"]["llama_4_scaling_beta"] = ReadSavedQueryGrowth(saved_).growth;
    } else if (saved_.Has("window_size")) {
      if (dense && biases_)
        saved_.Refuse("window_size", "chorus has that only without add_bias_linear");
      config.update(NameFamily("mistral", "MistralForCausalLM"));
    } else if (dense && IsOn(saved_.Find("no_rope_freq"))) {
      NameWithBiases("smollm3", "SmolLM3ForCausalLM", config);
      for (int layer = 0; layer < std::min(layers_, kMaxLayers); ++layer)
        config["no_rope_layers"].push_back(int{!SkipsRope(saved_, layer, layers_)});
    } else {
      NameWithBiases("llama", "LlamaForCausalLM", config);
    }
  }

  void AddWindow(Json& config) {
    config["sliding_window"] = ReadSavedWindow(saved_);
    if (config["model_type"] == "qwen2" || config["model_type"] == "qwen3") {
      config.update({{"use_sliding_window", true}, {"max_window_layers", 0}});
    }
    if (saved_.Has("window_attn_skip_freq")) config["layer_types"] = ListSavedWindows(saved_);
  }

  ConfigReader saved_;
  bool from_arguments_;
  int vocab_size_;
  int layers_;
  int hidden_;
  int heads_;
  int kv_heads_;
  int head_dim_;
  int mlp_size_;
  int positions_;
  double epsilon_;
  bool biases_;
  bool tied_;
  const char* gate_key_;
  bool gated_;
  bool zero_centred_;
  SavedCode code_;
};

}  // namespace

absl::StatusOr<Json> BuildHfConfig(const MegatronSettings& settings, int tokenizer_size) {
  return Annotate(Translator(settings, tokenizer_size).Run(), settings.source);
}

}  // namespace chorus
