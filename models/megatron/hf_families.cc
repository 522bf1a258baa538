#include "models/megatron/hf_families.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "models/families/common.h"
#include "models/megatron/hf_sparse.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"

namespace chorus {
namespace {

constexpr const char* kSharedSize = "moe_shared_expert_intermediate_size";

class FamilyChooser {
 public:
  FamilyChooser(ConfigReader& saved, bool gated_mlp, Json& config)
      : saved_(saved),
        gated_mlp_(gated_mlp),
        config_(config),
        layers_(std::min(config["num_hidden_layers"].get<int>(), kMaxLayers)),
        experts_(saved.Count(ExpertCountKey(saved), 0, /*least=*/0)),
        expert_size_(saved.Count("moe_ffn_hidden_size", config["intermediate_size"].get<int>())),
        shared_size_(experts_ > 0 ? saved.Count(kSharedSize, 0, /*least=*/0) : 0),
        routing_(experts_ > 0 ? ReadSavedRouting(saved) : RoutingRule()) {}

  void Run() {
    if (!ReadHybridPattern(saved_).empty()) return gated_mlp_ ? Granite() : NemotronH();
    if (saved_.Flag("is_hybrid_model", false)) {
      return saved_.Refuse(PatternKey(saved_), "chorus needs a hybrid model's pattern");
    }
    if (HasSavedCompression(saved_)) return DeepseekV4();
    if (saved_.Flag("multi_latent_attention", false)) return Deepseek();
    if (saved_.Has(kAttentionVariant) || saved_.Has("linear_attention_type")) {
      return Qwen35();
    }
    if (ReadSavedCode(saved_) == SavedCode::kMinimaxM2) return MinimaxM2();
    if (experts_ > 0 && saved_.Text("softmax_type", "") == "learnable") return GptOss();
    if (experts_ > 0 && saved_.Flag("moe_router_enable_expert_bias", false)) return Glm4Moe();
    if (experts_ > 0) return saved_.Flag("qk_layernorm", false) ? Qwen3Moe() : Mixtral();
    if (saved_.Flag("attention_output_gate", false)) {
      saved_.Refuse("attention_output_gate", "chorus has that only with Gated DeltaNet");
    }
  }

 private:
  // The switches that a family has on. It needs the others off.
  struct Traits {
    bool qk_norms = false;
    bool latent = false;
    bool attention_gate = false;
    bool window = false;
    bool shared_gate = false;
    bool deepseek_router = false;
    bool gated_mlp = true;
    bool biases = false;
    bool qkv_bias = false;
    bool window_in_some_layers = false;
  };

  void Become(const char* model_type, const char* architecture, const Traits& traits) {
    config_.update(NameFamily(model_type, architecture));
    config_.erase("attention_bias");
    config_.erase("mlp_bias");
    const auto require = [&](const char* key, bool on) {
      Require(IsOn(saved_.Find(key)) == on, key);
    };
    Require(saved_.Text("normalization", "") == "RMSNorm", "normalization");
    Require(gated_mlp_ == traits.gated_mlp, Either(saved_, "swiglu", "gated_linear_unit"));
    Require(saved_.Flag("add_bias_linear", true) == traits.biases, "add_bias_linear");
    if (!traits.biases) require("add_qkv_bias", traits.qkv_bias);
    require("qk_layernorm", traits.qk_norms);
    require("multi_latent_attention", traits.latent);
    require("attention_output_gate", traits.attention_gate);
    if (!traits.window_in_some_layers) require("window_attn_skip_freq", false);
    if (!traits.window) require("window_size", false);
    if (experts_ == 0) return;
    config_["num_experts_per_tok"] = routing_.top_k;
    if (shared_size_ > 0) require("moe_shared_expert_gate", traits.shared_gate);
    require("moe_router_enable_expert_bias", traits.deepseek_router);
    Require((routing_.scoring != Scoring::kSoftmax) == traits.deepseek_router,
            "moe_router_score_function");
    Require(routing_.scale == 1 || traits.deepseek_router, "moe_router_topk_scaling_factor");
  }

  void Require(bool holds, const char* key) {
    if (holds) return;
    saved_.Refuse(key,
                  absl::StrCat("the nearest family, ", config_["model_type"].get<std::string>(),
                               ", cannot express that"));
  }

  void RequireNormalizedRouting() { Require(routing_.normalize, "moe_router_pre_softmax"); }

  // From a flag for each layer, or from a period, which `periodic` interprets.
  std::vector<bool> ReadLayerFlags(const char* key, bool (*periodic)(int layer, int period)) {
    const Json* list = saved_.Find(key);
    if (list != nullptr && list->is_array() && std::ssize(*list) != layers_) {
      saved_.Refuse(key, "it needs one entry for each layer");
      return std::vector<bool>(layers_);
    }
    std::vector<bool> flags(layers_);
    for (int layer = 0; layer < layers_; ++layer) {
      flags[layer] = list != nullptr && list->is_array() ? IsOn(&(*list)[layer])
                                                         : periodic(layer, saved_.Count(key, 1));
    }
    return flags;
  }

  std::vector<bool> SparseLayers() {
    if (experts_ == 0) return std::vector<bool>(layers_);
    return ReadLayerFlags("moe_layer_freq",
                          [](int layer, int period) { return layer % period == 0; });
  }

  void RequireAllSparse() {
    Require(std::ranges::count(SparseLayers(), false) == 0, "moe_layer_freq");
  }

  void Mixtral() {
    Become("mixtral", "MixtralForCausalLM", {.window = true});
    RequireAllSparse();
    RequireNormalizedRouting();
    Require(shared_size_ == 0, kSharedSize);
    config_.update({{"num_local_experts", experts_}, {"intermediate_size", expert_size_}});
  }

  void Qwen3Moe() {
    Become("qwen3_moe", "Qwen3MoeForCausalLM", {.qk_norms = true, .window = true});
    Require(shared_size_ == 0, kSharedSize);
    config_.update({{"num_experts", experts_},
                    {"moe_intermediate_size", expert_size_},
                    {"norm_topk_prob", routing_.normalize},
                    {"mlp_only_layers", Json::array()}});
    const std::vector<bool> sparse = SparseLayers();
    for (int layer = 0; layer < layers_; ++layer) {
      if (!sparse[layer]) config_["mlp_only_layers"].push_back(layer);
    }
  }

  void GptOss() {
    Become("gpt_oss", "GptOssForCausalLM",
           {.window = true, .biases = true, .window_in_some_layers = true});
    RequireAllSparse();
    RequireNormalizedRouting();
    Require(shared_size_ == 0, kSharedSize);
    Require(saved_.Has("window_size"), "window_size");
    config_.update({{"num_local_experts", experts_},
                    {"intermediate_size", expert_size_},
                    {"layer_types", ListSavedWindows(saved_)},
                    {"swiglu_limit", saved_.Positive("activation_func_clamp_value")}});
  }

  void MinimaxM2() {
    Become("minimax_m2", "MiniMaxM2ForCausalLM", {.qk_norms = true, .deepseek_router = true});
    RequireAllSparse();
    Require(shared_size_ == 0, kSharedSize);
    config_.update({{"num_local_experts", experts_}, {"intermediate_size", expert_size_}});
    config_["rope_parameters"]["partial_rotary_factor"] = ReadSavedRotaryShare(saved_);
  }

  void AddGroupedRouting() {
    config_.update({{"n_routed_experts", experts_},
                    {"moe_intermediate_size", expert_size_},
                    {"n_group", routing_.groups},
                    {"topk_group", routing_.top_groups},
                    {"norm_topk_prob", routing_.normalize},
                    {"routed_scaling_factor", routing_.scale}});
  }

  // Dense layers, and then DeepSeek's experts.
  void AddDeepseekExperts() {
    const std::vector<bool> sparse = SparseLayers();
    const int64_t dense = std::ranges::count(sparse, false);
    Require(std::find(sparse.begin(), sparse.end(), true) - sparse.begin() == dense,
            "moe_layer_freq");
    config_.update({{"first_k_dense_replace", dense}, {"num_nextn_predict_layers", 0}});
    if (experts_ == 0) return;
    Require(shared_size_ % expert_size_ == 0, kSharedSize);
    config_["n_shared_experts"] = shared_size_ / expert_size_;
    AddGroupedRouting();
  }

  void Glm4Moe() {
    const Traits traits{.qk_norms = saved_.Flag("qk_layernorm", false),
                        .deepseek_router = true,
                        .qkv_bias = saved_.Flag("add_qkv_bias", false)};
    Become("glm4_moe", "Glm4MoeForCausalLM", traits);
    AddDeepseekExperts();
    config_.update({{"use_qk_norm", traits.qk_norms}, {"attention_bias", traits.qkv_bias}});
    config_["rope_parameters"]["partial_rotary_factor"] = ReadSavedRotaryShare(saved_);
  }

  void Deepseek() {
    Become("deepseek_v3", "DeepseekV3ForCausalLM",
           {.qk_norms = true, .latent = true, .deepseek_router = true});
    AddDeepseekExperts();
    const int rope_dim = saved_.Count("qk_pos_emb_head_dim");
    config_.update(
        {{"num_key_value_heads", config_["num_attention_heads"]},
         {"head_dim", rope_dim},
         {"q_lora_rank", saved_.Has("q_lora_rank") ? Json(saved_.Count("q_lora_rank")) : Json()},
         {"kv_lora_rank", saved_.Count("kv_lora_rank")},
         {"qk_nope_head_dim", saved_.Count("qk_head_dim")},
         {"qk_rope_head_dim", rope_dim},
         {"v_head_dim", saved_.Count("v_head_dim")}});
    if (HasSavedIndexer(saved_)) AddSavedIndexer(saved_, config_);
  }

  void DeepseekV4() {
    Become("deepseek_v4", "DeepseekV4ForCausalLM",
           {.qk_norms = true, .latent = true, .deepseek_router = true});
    RequireAllSparse();
    Require(shared_size_ == expert_size_, kSharedSize);
    config_.update({{"n_routed_experts", experts_},
                    {"moe_intermediate_size", expert_size_},
                    {"routed_scaling_factor", routing_.scale},
                    {"scoring_func", saved_.Text("moe_router_score_function", "softmax")},
                    {"num_nextn_predict_layers", 0}});
    AddSavedCompression(saved_, config_);
  }

  void Qwen35() {
    constexpr Traits kTraits{.qk_norms = true, .attention_gate = true, .shared_gate = true};
    if (experts_ == 0) {
      Become("qwen3_5_text", "Qwen3_5ForCausalLM", kTraits);
    } else {
      Become("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", kTraits);
      RequireAllSparse();
      RequireNormalizedRouting();
      config_.erase("intermediate_size");
      config_.update({{"num_experts", experts_},
                      {"moe_intermediate_size", expert_size_},
                      {"shared_expert_intermediate_size", saved_.Count(kSharedSize)}});
    }
    for (const char* key :
         {"linear_conv_kernel_dim", "linear_key_head_dim", "linear_value_head_dim",
          "linear_num_key_heads", "linear_num_value_heads"}) {
      config_[key] = saved_.Count(key);
    }
    for (const bool linear : ReadLayerFlags("linear_attention_freq", [](int layer, int period) {
           return (layer + 1) % period != 0;
         })) {
      config_["layer_types"].push_back(linear ? "linear_attention" : "full_attention");
    }
    config_["rope_parameters"]["partial_rotary_factor"] = ReadSavedRotaryShare(saved_);
  }

  int MambaHeadDim() { return saved_.Count("mamba_head_dim", 64); }
  int MambaHeads() {
    const int64_t hidden = config_["hidden_size"].get<int>();
    return saved_.Count("mamba_num_heads", static_cast<int>(2 * hidden / MambaHeadDim()));
  }

  void NemotronH() {
    Become("nemotron_h", "NemotronHForCausalLM", {.deepseek_router = true, .gated_mlp = false});
    const std::string pattern = ReadHybridPattern(saved_);
    if (pattern.find_first_not_of(experts_ > 0 ? "M*-E" : "M*-") != std::string::npos)
      return saved_.Refuse(PatternKey(saved_), "without a gate, chorus implements M, *, - and E");
    config_.erase("num_hidden_layers");
    config_.erase("rope_parameters");
    config_.update({{"hybrid_override_pattern", pattern},
                    {"mamba_num_heads", MambaHeads()},
                    {"mamba_head_dim", MambaHeadDim()},
                    {"n_groups", saved_.Count("mamba_num_groups", 8)},
                    {"chunk_size", saved_.Count("mamba_chunk_size", 128)},
                    {"ssm_state_size", saved_.Count("mamba_state_dim", 128)}});
    if (experts_ == 0) return;
    AddGroupedRouting();
    config_[kSharedSize] = saved_.Count(kSharedSize);
    if (IsOn(saved_.Find("moe_latent_size")))
      config_["moe_latent_size"] = saved_.Count("moe_latent_size");
  }

  // Granite with all its multipliers at their neutral values.
  void Granite() {
    Become("granitemoehybrid", "GraniteMoeHybridForCausalLM", {});
    const std::string pattern = ReadHybridPattern(saved_);
    const char mlp = experts_ > 0 ? 'E' : '-';
    for (size_t i = 0; i < pattern.size(); i += 2) {
      if ((pattern[i] != 'M' && pattern[i] != '*') || pattern[i + 1] != mlp) {
        return saved_.Refuse(PatternKey(saved_),
                             "chorus needs pairs of a mixer and an MLP: M or *, then always - or "
                             "always E; or with rope, G, * or +, then - or E");
      }
      config_["layer_types"].push_back(pattern[i] == 'M' ? "mamba" : "attention");
    }
    RequireNormalizedRouting();
    const int64_t hidden = config_["hidden_size"].get<int>();
    const int head_dim = MambaHeadDim();
    const int heads = MambaHeads();
    const int64_t width = int64_t{heads} * head_dim;
    Require(width % hidden == 0, "mamba_num_heads");
    const bool rope = saved_.Text("position_embedding_type", "none") != "none";
    const int dense_size = config_["intermediate_size"].get<int>();
    config_.update({{"num_hidden_layers", pattern.size() / 2},
                    {"position_embedding_type", rope ? "rope" : "nope"},
                    {"attention_multiplier", 1 / std::sqrt(config_["head_dim"].get<double>())},
                    {"num_local_experts", experts_},
                    {"intermediate_size", expert_size_},
                    {"shared_intermediate_size", experts_ > 0 ? shared_size_ : dense_size},
                    {"mamba_n_heads", heads},
                    {"mamba_d_head", head_dim},
                    {"mamba_expand", width / hidden},
                    {"mamba_n_groups", saved_.Count("mamba_num_groups", 8)},
                    {"mamba_d_state", saved_.Count("mamba_state_dim", 128)}});
  }

  ConfigReader& saved_;
  bool gated_mlp_;
  Json& config_;
  int layers_;
  int experts_;
  int expert_size_;
  int shared_size_;
  RoutingRule routing_;
};

}  // namespace

void AddSpecialBlocks(ConfigReader& saved, bool gated_mlp, Json& config) {
  FamilyChooser(saved, gated_mlp, config).Run();
}

FamilyKeys KeysOfFamily(std::string_view model_type) {
  if (model_type == "gpt2") return {"layer_norm_epsilon", "activation_function"};
  if (model_type == "nemotron_h") return {"layer_norm_epsilon", "mlp_hidden_act"};
  if (model_type == "nemotron") return {.epsilon = "norm_eps"};
  if (model_type == "stablelm") return {.epsilon = "layer_norm_eps"};
  if (model_type == "starcoder2") return {.epsilon = "norm_epsilon"};
  if (model_type.starts_with("gemma")) return {.activation = "hidden_activation"};
  return {};
}

}  // namespace chorus
