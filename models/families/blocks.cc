#include "models/families/blocks.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "util/json.h"

namespace chorus {

void ReadExperts(ConfigReader& config, const ExpertSettings& settings, ExpertsConfig& experts) {
  constexpr std::string_view kCommonKey = "num_local_experts";
  const std::string_view count_key =
      !config.Has(settings.count.key) && config.Has(kCommonKey) ? kCommonKey : settings.count.key;
  experts.count = ReadCountUpTo(config, count_key, settings.count.fallback, kMaxExperts,
                                /*least=*/settings.may_be_none ? 0 : 1);
  if (experts.count == 0) return;
  experts.expert.size = config.Count(settings.size.key, settings.size.fallback);
  CheckWidth(config, settings.size.key, int64_t{experts.count} * experts.expert.size);
  experts.routing.top_k =
      ReadCountUpTo(config, settings.top_k_key, settings.top_k, kMaxExpertsPerToken);
  if (experts.routing.top_k > experts.count) {
    config.Refuse(settings.top_k_key, absl::StrCat("it must not be above ", count_key));
  }
}

void ReadGroupedRouting(ConfigReader& config, const GroupedRouting& defaults,
                        ExpertsConfig& experts) {
  config.Require("scoring_func", "sigmoid");
  config.Require("topk_method", "noaux_tc");
  experts.names.choice_bias = experts.names.router + ".e_score_correction_bias";
  RoutingRule& rule = experts.routing;
  rule.scoring = Scoring::kSigmoid;
  rule.normalize = ReadUsualFlag(config, "norm_topk_prob");
  rule.scale = static_cast<float>(config.Positive("routed_scaling_factor", defaults.scale));
  rule.groups = config.Count("n_group", config.IsNull("n_group") ? 1 : defaults.groups);
  rule.top_groups =
      config.Count("topk_group", config.IsNull("topk_group") ? rule.groups : defaults.top_groups);
  const int group_size = experts.count / rule.groups;
  if (experts.count % rule.groups != 0 || group_size < 2) {
    config.Refuse("n_group", "it must divide n_routed_experts into groups of two or more");
  } else if (rule.top_groups > rule.groups) {
    config.Refuse("topk_group", "it must not be above n_group");
  } else if (rule.top_k > rule.top_groups * group_size) {
    config.Refuse("num_experts_per_tok", "the groups that topk_group allows have fewer experts");
  }
}

void ReadSharedExperts(ConfigReader& config, ExpertsConfig& experts) {
  const int64_t size =
      int64_t{experts.expert.size} *
      config.Count("n_shared_experts", config.IsNull("n_shared_experts") ? 0 : 1, /*least=*/0);
  CheckWidth(config, "n_shared_experts", size);
  experts.shared.size = static_cast<int>(size);
}

void PlaceExperts(LlamaParts& parts, absl::FunctionRef<bool(int)> is_sparse) {
  if (parts.experts.count == 0) return;
  for (int i = 0; i < std::ssize(parts.layers); ++i) parts.layers[i].sparse = is_sparse(i);
}

void PlaceExpertsByStep(ConfigReader& config, LlamaParts& parts) {
  const int step = config.Count("decoder_sparse_step", 1);
  const std::vector<int> dense = config.CountList("mlp_only_layers", /*least=*/0);
  PlaceExperts(parts, [&](int layer) {
    return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  });
}

void PlaceExpertsByType(ConfigReader& config, int first_sparse, LlamaParts& parts) {
  constexpr const char* kKey = "mlp_layer_types";
  const std::vector<std::string> types = config.TextList(kKey);
  const int64_t known = std::ranges::count(types, "dense") + std::ranges::count(types, "sparse");
  if (config.Has(kKey) && (types.size() != parts.layers.size() || known != std::ssize(types)))
    return config.Refuse(kKey, R"(it needs "dense" or "sparse" for each layer)");
  PlaceExperts(parts, [&](int layer) {
    return types.empty() ? layer >= first_sparse : types[layer] == "sparse";
  });
}

bool ReadRecurrentLayers(ConfigReader& config, int attention_interval, LlamaParts& parts) {
  const char* key = !config.Has("layer_types") && config.Has("layers_block_type")
                        ? "layers_block_type"
                        : "layer_types";
  const std::vector<std::string> types = config.TextList(key);
  if (config.Has(key) && types.size() != parts.layers.size()) {
    config.Refuse(key, "it needs one entry for each layer");
    return false;
  }
  for (int i = 0; i < std::ssize(parts.layers); ++i) {
    if (types.empty()) {
      parts.layers[i].recurrent = attention_interval == 0 || (i + 1) % attention_interval != 0;
    } else if (types[i] == "linear_attention" || types[i] == "mamba") {
      parts.layers[i].recurrent = true;
    } else if (types[i] != "full_attention" && types[i] != "attention") {
      config.Refuse(key, "chorus does not implement " + types[i] + " layers for this model");
    }
  }
  return std::ranges::any_of(parts.layers, &LlamaParts::Layer::recurrent);
}

RecurrentShape ReadRecurrentShape(ConfigReader& config, const RecurrentSettings& settings,
                                  int value_dim) {
  if (ReadActivation(config, settings.activation_key, "silu") != Activation::kSilu) {
    config.Refuse(settings.activation_key, "chorus implements only silu in recurrent layers");
  }
  const auto& [rule, heads, key_heads, key_dim, conv_width, activation_key] = settings;
  const RecurrentShape shape{
      .rule = rule,
      .heads = config.Count(heads.key, heads.fallback),
      .key_heads = config.Count(key_heads.key, key_heads.fallback),
      .key_dim = ReadCountUpTo(config, key_dim.key, key_dim.fallback, kMaxStateKeyDim),
      .value_dim = value_dim,
      .conv_width = ReadCountUpTo(config, conv_width.key, conv_width.fallback, kMaxConvWidth)};
  if (shape.heads % shape.key_heads != 0) {
    config.Refuse(key_heads.key, absl::StrCat("it must divide ", heads.key));
  }
  CheckWidth(config, heads.key, shape.value_size());
  if (config.status().ok()) CheckWidth(config, heads.key, shape.state_floats());
  return shape;
}

// transformers 4 writes no upper limit as a bare Infinity, which is parsed as null.
void ReadStepLimit(ConfigReader& config, std::string_view key, RecurrentConfig& mamba) {
  const Json* limit = config.Find(key);
  if (limit == nullptr) return;
  if (limit->is_array() && limit->size() == 2 && limit->front().is_number()) {
    const auto read = [](const Json& bound) {
      return static_cast<float>(
          std::clamp<double>(bound.get<double>(), 0, std::numeric_limits<float>::max()));
    };
    const Json& most = limit->back();
    mamba.least_step = read(limit->front());
    if (most.is_null() || most == Json{{"__float__", "Infinity"}}) return;
    if (most.is_number() && most > 0 && most >= limit->front()) {
      mamba.most_step = read(most);
      return;
    }
  }
  config.Refuse(key, "expected the least and the greatest step");
}

bool ReadUsualFlag(ConfigReader& config, std::string_view key) {
  return config.Flag(key, !config.IsNull(key));
}

}  // namespace chorus
