#include "models/megatron/reconcile.h"

#include <algorithm>
#include <cmath>

#include "models/families/common.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"
#include "util/status.h"

namespace chorus {
namespace {

// Equal, but for rounding to fp32.
bool AreClose(double first, double second) { return std::abs(first - second) <= 1e-6 * second; }

class Reconciler {
 public:
  Reconciler(const MegatronSettings& settings, const Json& overrides, const DecoderConfig& config)
      : saved_(settings.values),
        from_arguments_(settings.from_arguments),
        overrides_(overrides),
        config_(config),
        latent_(config.Find<LatentConfig>()) {}

  absl::Status Run() {
    CompareNormsAndActivation();
    const double logit_gain = CompareRope();
    CompareAttention(latent_ ? logit_gain : 1);
    CompareMultipliers();
    if (config_.Has<ExpertsConfig>() && IsOn(saved_.Find(ExpertCountKey(saved_)))) CompareRouting();
    return saved_.status();
  }

 private:
  using Keys = std::initializer_list<const char*>;

  bool IsOverridden(Keys keys) const {
    const Json* text = FindMember(overrides_, "text_config");
    return std::ranges::any_of(keys, [&](const char* key) {
      return overrides_.contains(key) || (text != nullptr && text->contains(key));
    });
  }

  bool IsRopeOverridden() const {
    return IsOverridden({"rope_parameters", "rope_scaling", "rope_theta", "partial_rotary_factor",
                         "original_max_position_embeddings", "position_embedding_type"});
  }

  // `keys` are the config's for what `setting` decides, the usual one first.
  template <typename... Pieces>
  void Require(bool same, std::string_view setting, Keys keys, const Pieces&... difference) {
    if (same || IsOverridden(keys)) return;
    saved_.Refuse(setting, absl::StrCat(difference..., "; give --config-overrides the ",
                                        *keys.begin(), " to run with"));
  }

  void CompareNormsAndActivation() {
    const bool gpt2 = config_.final_norm.layer_norm;
    Require(AreClose(ReadSavedEpsilon(saved_), config_.final_norm.epsilon),
            Either(saved_, "norm_epsilon", "layernorm_epsilon"),
            {gpt2 ? "layer_norm_epsilon" : "rms_norm_eps"}, "the config has ",
            config_.final_norm.epsilon);
    const std::string name = ReadSavedActivation(saved_, from_arguments_);
    if (name.empty()) return;
    const Json stated = {{"name", name}};
    ConfigReader reader(stated);
    Require(
        ReadActivation(reader, "name", "") == FirstMlp(config_).activation && reader.status().ok(),
        from_arguments_ ? "swiglu" : "activation_func",
        {gpt2 ? "activation_function" : "hidden_act"}, "the config's activation is not ", name);
  }

  // Returns the gain that the save's YaRN gives latent attention.
  double CompareRope() {
    const bool rotates = !config_.ropes.empty();
    if (IsRopeOverridden()) return rotates ? config_.ropes[0].logit_gain : 1;
    const AttentionConfig* attention = config_.Find<AttentionConfig>();
    if (latent_ == nullptr && attention == nullptr) return 1;
    Require(HasSavedRope(saved_) == rotates, "position_embedding_type", {"position_embedding_type"},
            "the config has ", rotates ? "rope" : "no rope");
    if (!rotates || !HasSavedRope(saved_)) return 1;
    const Rope& ours = config_.ropes[0];
    const auto rotated = static_cast<int>(2 * ours.frequencies.size());
    const int width = latent_ ? latent_->rope_dim : attention->head_dim;
    const int64_t saved_rotated =
        RoundUp(static_cast<int>(width * ReadSavedRotaryShare(saved_)), 2);
    Require(saved_rotated == rotated, "rotary_percent", {"partial_rotary_factor"},
            "Megatron rotated ", saved_rotated, " of ", width, " dimensions, and the config ",
            rotated);
    const Json stated = {{"rope_parameters", ReadSavedRope(saved_, from_arguments_)}};
    ConfigReader reader(stated);
    const Rope theirs = ReadRope(reader, rotated, config_.max_positions);
    saved_.Merge(reader.status());
    Require(AreClose(theirs.settings.theta, ours.settings.theta), "rotary_base", {"rope_theta"},
            "the config has ", ours.settings.theta);
    Require(std::ranges::equal(theirs.frequencies, ours.frequencies, AreClose) &&
                AreClose(theirs.scale, ours.scale) && ours.usual_length == 0 &&
                (!latent_ || AreClose(theirs.logit_gain, ours.logit_gain)),
            "position_embedding_type", {"rope_parameters"}, "Megatron's rope amounts to ",
            DumpJson(stated["rope_parameters"]), ", and the config's, of type ", ours.settings.type,
            " and factor ", ours.settings.factor, ", differs");
    Require(!latent_ || latent_->rope_interleaved, "multi_latent_attention", {"rope_interleave"},
            "Megatron rotated neighbouring dimensions, and the config does not");
    return theirs.logit_gain;
  }

  void CompareAttention(double logit_gain) {
    const int window = ReadSavedWindow(saved_);
    const size_t step = ReadHybridPattern(saved_).empty() ? 1 : config_.layers[0].blocks.size();
    const size_t layers =
        std::max<size_t>(saved_.Count("num_layers"), step * config_.layers.size());
    for (size_t i = 0; i < config_.layers.size(); ++i) {
      AttentionConfig layer;
      if (const AttentionConfig* attention = config_.layers[i].Find<AttentionConfig>()) {
        layer = *attention;
      } else if (const LatentConfig* latent = config_.layers[i].Find<LatentConfig>()) {
        layer = {.head_dim = latent->head_dim, .scale = latent->scale};
      } else {
        continue;
      }
      const double scale =
          logit_gain * saved_.Positive("softmax_scale", 1 / std::sqrt(layer.head_dim));
      Require(AreClose(scale, layer.scale), "softmax_scale",
              {config_.final_norm.layer_norm ? "scale_attn_weights" : "attention_multiplier",
               "scale_attn_by_inverse_layer_idx"},
              "the config scales attention by ", layer.scale, " in layer ", i);
      // A window that spans the whole context hides nothing.
      const auto reach = [&](int keys) { return keys < config_.context_length() ? keys : 0; };
      const int theirs = window > 0 && IsSliding(saved_, step * i, layers) ? window : 0;
      Require(reach(theirs) == reach(layer.window), "window_size",
              {"sliding_window", "use_sliding_window", "max_window_layers", "layer_types"},
              "the config gives layer ", i, layer.window > 0 ? " a window of " : " no window",
              layer.window > 0 ? absl::StrCat(layer.window) : "");
    }
  }

  void CompareMultipliers() {
    for (const auto& [key, value] : {std::pair{"embedding_multiplier", config_.embedding_scale},
                                     std::pair{"residual_multiplier", config_.residual_scale},
                                     std::pair{"logits_scaling", 1 / config_.logits_scale}}) {
      Require(value == 1, key, {key}, "Megatron has no such setting, and the config has ", value);
    }
  }

  void CompareRouting() {
    const RoutingRule& ours = config_.Find<ExpertsConfig>()->routing;
    const RoutingRule theirs = ReadSavedRouting(saved_);
    if (theirs.scoring != ours.scoring) {
      saved_.Refuse("moe_router_score_function", "the config's family has the other one");
    }
    Require(theirs.top_k == ours.top_k, "moe_router_topk", {"num_experts_per_tok"},
            "the config has ", ours.top_k);
    Require(theirs.normalize == ours.normalize,
            theirs.scoring == Scoring::kSoftmax ? "moe_router_pre_softmax"
                                                : "moe_router_score_function",
            {"norm_topk_prob"}, "the config's scores are ", ours.normalize ? "" : "not ",
            "normalised");
    Require(AreClose(theirs.scale, ours.scale), "moe_router_topk_scaling_factor",
            {"routed_scaling_factor"}, "the config has ", ours.scale);
    const bool ungrouped = theirs.groups == 1 && ours.top_groups == ours.groups;
    Require(ungrouped || (theirs.groups == ours.groups && theirs.top_groups == ours.top_groups),
            "moe_router_group_topk", {"topk_group", "n_group"}, "the config picks from ",
            ours.top_groups, " of ", ours.groups, " groups");
    Require(ScoresGroupsAlike(theirs), "moe_router_group_topk", {"topk_group", "n_group"},
            "Megatron then scores a group by its best ", theirs.top_k / theirs.top_groups,
            " experts, and chorus, as transformers does, by its best 2");
  }

  ConfigReader saved_;
  bool from_arguments_;
  const Json& overrides_;
  const DecoderConfig& config_;
  const LatentConfig* latent_;
};

}  // namespace

absl::Status ReconcileWithSave(const MegatronSettings& settings, const Json& overrides,
                               ModelConfig& config) {
  if (!settings.DescribesModel() || settings.converted) return absl::OkStatus();
  DecoderConfig& decoder = config.decoder;
  RETURN_IF_ERROR(Annotate(Reconciler(settings, overrides, decoder).Run(), settings.source));
  ConfigReader saved(settings.values);
  if (decoder.Has<ExpertsConfig>() && IsOn(saved.Find("moe_expert_capacity_factor"))) {
    config.notices.push_back(settings.source +
                             ": moe_expert_capacity_factor is for training; chorus drops no token");
  }
  for (LatentConfig* latent : decoder.All<LatentConfig>())
    latent->norm_epsilon = static_cast<float>(ReadSavedEpsilon(saved));
  for (RecurrentConfig* recurrent : decoder.All<RecurrentConfig>()) {
    if (recurrent->is_mamba()) recurrent->norm_epsilon = static_cast<float>(kMegatronMambaEpsilon);
  }
  return absl::OkStatus();
}

}  // namespace chorus
