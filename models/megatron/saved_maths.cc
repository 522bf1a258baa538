#include "models/megatron/saved_maths.h"

#include <algorithm>
#include <array>

#include "models/families/common.h"
#include "util/status.h"

namespace chorus {
namespace {

// Each of these is harmless only when it is off.
constexpr std::array kUnsupported = {
    "heterogeneous_block_specs",
    "heterogeneous_layers_config_path",
    "heterogeneous_layers_config_encoded_json",
    "rotary_interleaved",
    "apply_residual_connection_post_layernorm",
    "qk_l2_norm",
    "activation_func_tanh_clamp_scale",
    "activation_func_tanh_clamp_scale_linear",
    "use_mup",

    "wide_residual",
    "wide_residual_num_streams",
    "attn_logit_softcapping",
};
constexpr std::array kUnsupportedWithExperts = {
    "moe_apply_probs_on_input",
    "moe_mlp_glu_interleave_size",
    "moe_shared_expert_glu_interleave_size",
    "moe_router_force_load_balancing",
    "moe_router_force_biased",
    "moe_router_topk_limited_devices",
    "moe_shortcut_connection",

};

void CheckSparseAttention(ConfigReader& saved) {
  const bool compressed = HasSavedCompression(saved);
  if (IsOn(saved.Find("enable_mhc_connections")) != compressed)
    saved.Refuse("enable_mhc_connections", "chorus has that with dsv4_hybrid, and only with it");
  if (!compressed && IsOn(saved.Find("moe_num_hash_layers"))) saved.Refuse("moe_num_hash_layers");
  if (!compressed && !HasSavedIndexer(saved)) return;
  saved.Require("dsa_indexer_mode", "standard");
  saved.Require("dsa_indexer_scoring_relu", true);
  saved.Require("dsa_indexer_kpool", 1);
  saved.Require("dsa_fwd_use_dense_attn", false);
  saved.Require("csa_dense_mode", false);
  if (!saved.Flag("multi_latent_attention", false)) saved.Refuse("multi_latent_attention");
  // With compression, the latents' norms must have the others' epsilon. Without, the keys' norm has
  // a fixed one.
  const char* key = compressed ? "attention_latent_norm_epsilon" : "dsa_indexer_k_norm_epsilon";
  const double usual = ReadSavedEpsilon(saved);
  const float needed = compressed ? static_cast<float>(usual) : kLatentEpsilon;
  if (static_cast<float>(saved.Positive(key, usual)) != needed)
    saved.Refuse(key, absl::StrCat("chorus implements only ", needed));
  if (compressed && !saved.Flag("mhc_norm_eps_inside_sqrt", false))
    saved.Refuse("mhc_norm_eps_inside_sqrt");
}

void CheckRouter(ConfigReader& saved) {
  for (const char* key : kUnsupportedWithExperts) {
    if (IsOn(saved.Find(key))) saved.Refuse(key);
  }
  // The other kinds only add a loss. A name iterates as a list of one.
  constexpr const char* kBalancing = "moe_router_load_balancing_type";
  if (const Json* kinds = saved.Find(kBalancing)) {
    for (const Json& kind : *kinds) {
      if (kind == "sinkhorn" || kind == "quantile_balancing") saved.Refuse(kBalancing);
    }
  }
  const RoutingRule rule = ReadSavedRouting(saved);
  if (rule.scoring == Scoring::kSoftmax && rule.groups > 1) {
    saved.Refuse("moe_router_group_topk", "chorus has groups only with sigmoid scores");
  }
}

std::string ActivationFunction(ConfigReader& saved, bool from_arguments) {
  if (!from_arguments) return TargetName(saved.Find("activation_func"));
  if (saved.Flag("squared_relu", false)) return "squared_relu";
  if (saved.Flag("quick_geglu", false)) return "quick_gelu";
  return saved.Flag("swiglu", false) ? "silu" : "gelu";
}

}  // namespace

bool IsOn(const Json* value) {
  return value != nullptr && *value != false && *value != 0 && !value->empty();
}

std::string TargetName(const Json* value) {
  if (value != nullptr && value->is_object()) value = FindMember(*value, "_target_");
  const std::string path = value != nullptr && value->is_string() ? value->get<std::string>() : "";
  return path.substr(path.rfind('.') + 1);
}

std::string ReadHybridPattern(ConfigReader& saved) {
  std::string pattern = saved.Text(PatternKey(saved), "");
  pattern.resize(std::min(pattern.size(), pattern.find('/')));  // multi-token prediction follows
  std::erase(pattern, '|');                                     // ends a pipeline stage
  return pattern;
}

SavedCode ReadSavedCode(ConfigReader& saved) {
  const std::string name = TargetName(saved.Find("_target_"));
  if (name.starts_with("Gemma3")) return SavedCode::kGemma3;
  if (name.starts_with("Gemma4")) return SavedCode::kGemma4;
  if (name.starts_with("Ministral3")) return SavedCode::kMinistral3;
  if (const Json* specs = saved.Find("transformer_layer_spec")) {
    for (const Json& spec : *specs) {
      if (TargetName(&spec) == "minimax_m2_layer_spec") return SavedCode::kMinimaxM2;
    }
  }
  return SavedCode::kCore;
}

std::string ReadSavedActivation(ConfigReader& saved, bool from_arguments) {
  const std::string name = ActivationFunction(saved, from_arguments);
  if (name == "squared_relu") return "relu2";
  if (name == "quick_gelu") return "silu";  // with another sharpness
  // Core's fused kernel computes the tanh form, and so do Transformer Engine's.
  const bool fused =
      saved.Flag(from_arguments ? "bias_gelu_fusion" : "bias_activation_fusion", false) ||
      saved.Flag("use_te_activation_func", false) ||
      saved.Flag("use_transformer_engine_op_fuser", false);
  const bool tanh = name == "fast_gelu" || name == "openai_gelu" || (name == "gelu" && fused);
  return tanh ? "gelu_new" : name;
}

GateShape ReadSavedGateShape(ConfigReader& saved, bool from_arguments) {
  const auto read = [&](const char* key) {
    return IsOn(saved.Find(key)) ? static_cast<float>(saved.Positive(key)) : 0;
  };
  const bool quick = ActivationFunction(saved, from_arguments) == "quick_gelu";
  return {.limit = read("activation_func_clamp_value"),
          .sharpness = quick ? kQuickGeluSharpness : 1,
          .up_shift = read("glu_linear_offset")};
}

int ReadSavedWindow(ConfigReader& saved) {
  const Json* size = saved.Find("window_size");
  if (size == nullptr) return 0;
  if (size->is_array() && size->size() == 2 && size->front().is_number_integer() &&
      size->front() >= 0 && size->front() < 1 << 30 && size->back() == 0) {
    return size->front().get<int>() + 1;
  }
  saved.Refuse("window_size", "expected a count of keys to the left, and 0");
  return 0;
}

bool IsSliding(ConfigReader& saved, size_t layer, size_t layers) {
  constexpr const char* kSkip = "window_attn_skip_freq";
  const Json* skip = saved.Find(kSkip);
  if (skip == nullptr) return true;
  if (!skip->is_array()) return (layer + 1) % saved.Count(kSkip) != 0;
  if (skip->size() == layers) return IsOn(&(*skip)[layer]);
  saved.Refuse(kSkip, "it needs one entry for each layer");
  return false;
}

Json ListSavedWindows(ConfigReader& saved) {
  const int layers = std::min(saved.Count("num_layers"), kMaxLayers);
  Json types = Json::array();
  for (int layer = 0; layer < layers; ++layer)
    types.push_back(IsSliding(saved, layer, layers) ? "sliding_attention" : "full_attention");
  return types;
}

RoutingRule ReadSavedRouting(ConfigReader& saved) {
  const std::string score = saved.Text("moe_router_score_function", "softmax");
  const bool softmax = score == "softmax";
  if (!softmax && score != "sigmoid" && score != "sqrtsoftplus")
    saved.Refuse("moe_router_score_function");
  const Scoring of_each = score == "sigmoid" ? Scoring::kSigmoid : Scoring::kSqrtSoftplus;
  RoutingRule rule{.top_k = saved.Count("moe_router_topk", 2),
                   .scoring = softmax ? Scoring::kSoftmax : of_each};
  // A softmax over the chosen logits is the same as normalising their share of a whole one.
  rule.normalize = !softmax ? rule.top_k > 1 : !saved.Flag("moe_router_pre_softmax", false);
  if (IsOn(saved.Find("moe_router_topk_scaling_factor"))) {
    rule.scale = static_cast<float>(saved.Positive("moe_router_topk_scaling_factor"));
  }
  if (IsOn(saved.Find("moe_router_group_topk"))) {
    rule.groups = saved.Count("moe_router_num_groups");
    rule.top_groups = saved.Count("moe_router_group_topk");
  }
  if (rule.top_groups == rule.groups) rule.top_groups = rule.groups = 1;
  return rule;
}

const MlpConfig& FirstMlp(const DecoderConfig& config) {
  static const MlpConfig kNone;
  if (const MlpConfig* mlp = config.Find<MlpConfig>()) return *mlp;
  const ExpertsConfig* experts = config.Find<ExpertsConfig>();
  return experts != nullptr ? experts->expert : kNone;
}

absl::Status CheckMegatronSettings(const MegatronSettings& settings) {
  ConfigReader saved(settings.values);
  for (const char* key : kUnsupported) {
    if (IsOn(saved.Find(key))) saved.Refuse(key);
  }
  CheckSparseAttention(saved);
  for (const char* key : {kAttentionVariant, "linear_attention_type"}) {
    if (HasSavedIndexer(saved) || HasSavedCompression(saved)) break;
    const std::string variant = saved.Text(key, "gdn");
    if (variant != "gdn" && variant != "gated_delta_net") saved.Refuse(key);
  }
  if (IsOn(saved.Find("peft"))) {
    saved.Refuse("peft", "the save is an adapter, which chorus does not apply; merge it first");
  }
  const std::string softmax = saved.Text("softmax_type", "vanilla");
  if (softmax != "vanilla" && softmax != "learnable") saved.Refuse("softmax_type");
  if (IsOn(saved.Find(ExpertCountKey(saved)))) CheckRouter(saved);
  return Annotate(saved.status(), settings.source);
}

}  // namespace chorus
