#include "models/megatron/saved_maths.h"

#include <algorithm>
#include <array>

#include "util/status.h"

namespace chorus {
namespace {

// Each of these is harmless only when it is off.
constexpr std::array kUnsupported = {
    "heterogeneous_block_specs",
    "heterogeneous_layers_config_path",
    "heterogeneous_layers_config_encoded_json",
    "rotary_interleaved",
    "no_rope_freq",
    "apply_residual_connection_post_layernorm",
    "qk_l2_norm",
    "activation_func_clamp_value",
    "activation_func_tanh_clamp_scale",
    "activation_func_tanh_clamp_scale_linear",
    "glu_linear_offset",
    "use_mup",
    "enable_mhc_connections",
    "wide_residual",
    "wide_residual_num_streams",
    "attn_logit_softcapping",
    "final_logit_softcapping",
};
constexpr std::array kUnsupportedWithExperts = {
    "moe_apply_probs_on_input",
    "moe_latent_size",
    "moe_mlp_glu_interleave_size",
    "moe_shared_expert_glu_interleave_size",
    "moe_router_force_load_balancing",
    "moe_router_force_biased",
    "moe_router_topk_limited_devices",
    "moe_shortcut_connection",
    "moe_num_hash_layers",
};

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

std::string ReadSavedActivation(ConfigReader& saved, bool from_arguments) {
  std::string name = TargetName(saved.Find("activation_func"));
  if (from_arguments) {
    for (const char* key : {"squared_relu", "quick_geglu"}) {
      if (saved.Flag(key, false)) saved.Refuse(key);
    }
    name = saved.Flag("swiglu", false) ? "silu" : "gelu";
  }
  // The fused kernel computes the tanh form.
  const bool fused =
      saved.Flag(from_arguments ? "bias_gelu_fusion" : "bias_activation_fusion", false);
  const bool tanh = name == "fast_gelu" || name == "openai_gelu" || (name == "gelu" && fused);
  return tanh ? "gelu_new" : name;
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

RoutingRule ReadSavedRouting(ConfigReader& saved) {
  const std::string score = saved.Text("moe_router_score_function", "softmax");
  if (score != "softmax" && score != "sigmoid") saved.Refuse("moe_router_score_function");
  const bool sigmoid = score == "sigmoid";
  RoutingRule rule{.top_k = saved.Count("moe_router_topk", 2),
                   .scoring = sigmoid ? Scoring::kSigmoid : Scoring::kSoftmax};
  // A softmax over the chosen logits is the same as normalising their share of a whole one.
  rule.normalize = sigmoid ? rule.top_k > 1 : !saved.Flag("moe_router_pre_softmax", false);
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
  for (const char* key : {kAttentionVariant, "linear_attention_type"}) {
    const std::string variant = saved.Text(key, "gdn");
    if (variant != "gdn" && variant != "gated_delta_net") saved.Refuse(key);
  }
  if (IsOn(saved.Find("peft"))) {
    saved.Refuse("peft", "the save is an adapter, which chorus does not apply; merge it first");
  }
  if (saved.Text("softmax_type", "vanilla") != "vanilla") saved.Refuse("softmax_type");
  if (IsOn(saved.Find(ExpertCountKey(saved)))) CheckRouter(saved);
  return Annotate(saved.status(), settings.source);
}

}  // namespace chorus
