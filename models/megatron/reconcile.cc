#include "models/megatron/reconcile.h"

#include <algorithm>
#include <cmath>

#include "models/families/common.h"
#include "models/megatron/hf_families.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"
#include "models/megatron/tensor_map.h"
#include "util/status.h"

namespace chorus {
namespace {

// Equal, but for rounding to fp32.
bool AreClose(double first, double second) { return std::abs(first - second) <= 1e-6 * second; }

class Reconciler {
 public:
  Reconciler(const MegatronSettings& settings, const Json& overrides, const ModelConfig& config)
      : saved_(settings.values),
        from_arguments_(settings.from_arguments),
        code_(ReadSavedCode(saved_)),
        overrides_(overrides),
        config_(config.decoder),
        keys_(KeysOfFamily(config.model_type)) {}

  absl::Status Run() {
    CompareNormsAndActivation();
    CompareLayers();
    CompareMultipliers();
    const ExpertsConfig* experts = config_.Find<ExpertsConfig>();
    if (experts != nullptr && IsOn(saved_.Find(ExpertCountKey(saved_)))) CompareExperts(*experts);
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

  // For a difference that no key of the config can make the user's choice.
  void RequireOfFamily(bool same, std::string_view setting) {
    if (!same) saved_.Refuse(setting, "the config's family differs in that");
  }

  void CompareNormsAndActivation() {
    const char* epsilon_key = Either(saved_, "norm_epsilon", "layernorm_epsilon");
    const float epsilon = config_.final_norm.epsilon;
    Require(AreClose(ReadSavedEpsilon(saved_), epsilon), epsilon_key, {keys_.epsilon},
            "the config has ", epsilon);
    Require(code_ != SavedCode::kGemma4 || config_.Has<ExpertsConfig>() ||
                epsilon == kMegatronValueEpsilon,
            epsilon_key, {keys_.epsilon}, "Bridge normalised the values with ",
            kMegatronValueEpsilon, " all the same");
    const std::string name = ReadSavedActivation(saved_, from_arguments_);
    const MlpConfig& mlp = FirstMlp(config_);
    if (name.empty() || mlp.size == 0) return;
    const Json stated = {{"name", name}};
    ConfigReader reader(stated);
    const char* setting = from_arguments_ ? "swiglu" : "activation_func";
    Require(ReadActivation(reader, "name", "") == mlp.activation && reader.status().ok(), setting,
            {keys_.activation}, "the config's activation is not ", name);
    const GateShape shape = ReadSavedGateShape(saved_, from_arguments_);
    RequireOfFamily(shape.sharpness == mlp.gate_shape.sharpness,
                    from_arguments_ ? "quick_geglu" : setting);
    RequireOfFamily(shape.up_shift == mlp.gate_shape.up_shift, "glu_linear_offset");
    Require(shape.limit == mlp.gate_shape.limit, "activation_func_clamp_value", {"swiglu_limit"},
            "the config has ", mlp.gate_shape.limit);
  }

  // A layer by Megatron's count, and by the config's.
  struct LayerNumber {
    size_t saved = 0;
    size_t of_saved = 0;
    size_t ours = 0;
  };

  void CompareLayers() {
    const bool by_block = !ReadHybridPattern(saved_).empty();
    const int64_t ours =
        CountMegatronLayers(config_, by_block ? LayerStack::kHybrid : LayerStack::kGpt);
    LayerNumber at{.of_saved = std::max<size_t>(saved_.Count("num_layers"), ours)};
    int sharing = 0;
    for (; at.ours < config_.layers.size(); ++at.ours, at.saved += by_block ? 0 : 1) {
      for (const BlockConfig& block : config_.layers[at.ours].blocks) {
        if (const auto* attention = std::get_if<AttentionConfig>(&block.kind)) {
          CompareAttention(*attention, at);
          sharing += attention->keys_from ? 1 : 0;
        } else if (const auto* latent = std::get_if<LatentConfig>(&block.kind)) {
          CompareLatents(*latent, at);
        } else if (const auto* compressed = std::get_if<CompressedConfig>(&block.kind)) {
          CompareCompression(*compressed, block.gates, at);
        }
        at.saved += by_block ? 1 : 0;
      }
    }
    Require(sharing == saved_.Count("num_kv_shared_layers", 0, /*least=*/0), "num_kv_shared_layers",
            {"num_kv_shared_layers"}, "the config has ", sharing);
  }

  void CompareAttention(const AttentionConfig& ours, const LayerNumber& at) {
    CompareRope(ours.rope, ours.head_dim, /*latent=*/false, Slides(at), at);
    CompareScores(ours.head_dim, ours.scale, /*logit_gain=*/1, ours.window, at);
    RequireOfFamily(
        (saved_.Text("softmax_type", "vanilla") == "learnable") == !ours.names.sinks.empty(),
        "softmax_type");
    RequireOfFamily((code_ == SavedCode::kGemma4) == ours.normalizes_values, "_target_");
    Require((saved_.Flag("attention_k_eq_v", false) && !Slides(at)) == ours.names.value.empty() ||
                !ours.normalizes_values,
            "attention_k_eq_v", {"attention_k_eq_v"}, "the config differs in layer ", at.ours);
    const QueryGrowth theirs = ReadSavedQueryGrowth(saved_);
    Require(AreClose(theirs.growth, ours.query_growth) &&
                (theirs.growth == 0 || theirs.period == ours.growth_period),
            "_target_", {"rope_parameters"}, "its llama_4_scaling_beta is ", theirs.growth,
            " for each ", theirs.period, " positions, and the config's ", ours.query_growth,
            " for each ", ours.growth_period);
  }

  void CompareLatents(const LatentConfig& ours, const LayerNumber& at) {
    const double gain =
        CompareRope(ours.rope, ours.rope_dim, /*latent=*/true, /*sliding=*/false, at);
    RequireOfFamily(HasSavedIndexer(saved_) == ours.indexer.has_value(), kAttentionVariant);
    if (ours.indexer) {
      CompareIndexer(*ours.indexer);
      RequireOfFamily(
          saved_.Flag("dsa_indexer_rope_interleaved", false) == ours.indexer->rope_interleaved,
          "dsa_indexer_rope_interleaved");
    }
    Require(ours.rope_interleaved, "multi_latent_attention", {"rope_interleave"},
            "Megatron rotated neighbouring dimensions, and the config does not");
    CompareScores(ours.head_dim, ours.scale, gain, /*window=*/0, at);
  }

  void CompareCount(const char* setting, const char* key, int ours) {
    Require(saved_.Count(setting) == ours, setting, {key}, "the config has ", ours);
  }

  void CompareIndexer(const IndexerConfig& ours) {
    CompareCount("dsa_indexer_topk", "index_topk", ours.count);
  }

  // The tensors' shapes tell the kind of layer and its rate.
  void CompareCompression(const CompressedConfig& ours, const StreamGatesConfig& gates,
                          const LayerNumber& at) {
    RequireOfFamily(HasSavedCompression(saved_), kAttentionVariant);
    CompareRope(ours.rope, saved_.Count("qk_pos_emb_head_dim"), /*latent=*/false,
                /*sliding=*/ours.rate == 0, at);
    CompareScores(ours.head_dim, static_cast<float>(1 / std::sqrt(ours.head_dim)), /*logit_gain=*/1,
                  /*window=*/0, at);
    CompareCount("csa_window_size", "sliding_window", ours.window);
    if (ours.indexer) CompareIndexer(*ours.indexer);
    CompareCount("mhc_sinkhorn_iterations", "hc_sinkhorn_iters", gates.column_rounds);
    Require(gates.epsilon == kMegatronStreamEpsilon, "enable_mhc_connections", {"hc_eps"},
            "its epsilon is ", kMegatronStreamEpsilon, ", and the config has ", gates.epsilon);
  }

  bool Slides(const LayerNumber& at) {
    return ReadSavedWindow(saved_) > 0 && IsSliding(saved_, at.saved, at.of_saved);
  }

  // Returns the gain that the save's YaRN gives latent attention.
  double CompareRope(std::optional<int> index, int width, bool latent, bool sliding,
                     const LayerNumber& at) {
    if (IsRopeOverridden()) return index ? config_.ropes[*index].logit_gain : 1;
    const bool skips = SkipsRope(saved_, at.saved, at.of_saved);
    const bool rotates = HasSavedRope(saved_) && !skips;
    const bool by_layer = skips || (!index && !config_.ropes.empty());
    Require(rotates == index.has_value(), by_layer ? "no_rope_freq" : "position_embedding_type",
            {by_layer ? "no_rope_layers" : "position_embedding_type"}, "the config has ",
            index ? "rope" : "no rope", by_layer ? absl::StrCat(" in layer ", at.ours) : "");
    if (!index || !rotates) return 1;
    const Rope& ours = config_.ropes[*index];
    const auto rotated = static_cast<int>(2 * ours.frequencies.size());
    const int64_t saved_rotated =
        RoundUp(static_cast<int>(width * ReadSavedRotaryShare(saved_)), 2);
    Require(saved_rotated == rotated, "rotary_percent", {"partial_rotary_factor"},
            "Megatron rotated ", saved_rotated, " of ", width, " dimensions, and the config ",
            rotated);
    const Json stated = {{"rope_parameters", ReadSavedRope(saved_, from_arguments_, sliding)}};
    ConfigReader reader(stated);
    const Rope theirs = ReadRope(reader, rotated, config_.max_positions);
    saved_.Merge(reader.status());
    Require(AreClose(theirs.settings.theta, ours.settings.theta), "rotary_base", {"rope_theta"},
            "the config has ", ours.settings.theta);
    Require(std::ranges::equal(theirs.frequencies, ours.frequencies, AreClose) &&
                AreClose(theirs.scale, ours.scale) && ours.usual_length == 0 &&
                (!latent || AreClose(theirs.logit_gain, ours.logit_gain)),
            "position_embedding_type", {"rope_parameters"}, "Megatron's rope amounts to ",
            DumpJson(stated["rope_parameters"]), ", and the config's, of type ", ours.settings.type,
            " and factor ", ours.settings.factor, ", differs");
    return theirs.logit_gain;
  }

  void CompareScores(int head_dim, float scale, double logit_gain, int window,
                     const LayerNumber& at) {
    const char* scale_key = IsGemmaCode(code_)                ? "query_pre_attn_scalar"
                            : config_.names.positions.empty() ? "attention_multiplier"
                                                              : "scale_attn_weights";
    Require(AreClose(logit_gain * saved_.Positive("softmax_scale", 1 / std::sqrt(head_dim)), scale),
            "softmax_scale", {scale_key, "scale_attn_by_inverse_layer_idx"},
            "the config scales attention by ", scale, " in layer ", at.ours);
    // A window that spans the whole context hides nothing.
    const auto reach = [&](int keys) { return keys < config_.context_length() ? keys : 0; };
    Require(reach(Slides(at) ? ReadSavedWindow(saved_) : 0) == reach(window), "window_size",
            {"sliding_window", "use_sliding_window", "max_window_layers", "layer_types"},
            "the config gives layer ", at.ours, window > 0 ? " a window of " : " no window",
            window > 0 ? absl::StrCat(window) : "");
  }

  void CompareMultipliers() {
    float embedding_scale = config_.embedding_scale;
    if (IsGemmaCode(code_)) {
      constexpr const char* kKey = "scale_embeddings_by_hidden_size";
      RequireOfFamily(saved_.Flag(kKey, true), kKey);
      RequireOfFamily(AreClose(embedding_scale, std::sqrt(config_.hidden_size)), "_target_");
      embedding_scale = 1;
    }
    for (const auto& [key, value] : {std::pair{"embedding_multiplier", embedding_scale},
                                     std::pair{"residual_multiplier", config_.residual_scale},
                                     std::pair{"logits_scaling", 1 / config_.logits_scale}}) {
      Require(value == 1, key, {key}, "Megatron has no such setting, and the config has ", value);
    }
    constexpr const char* kCap = "final_logit_softcapping";
    Require(AreClose(IsOn(saved_.Find(kCap)) ? saved_.Positive(kCap) : 0, config_.logits_cap), kCap,
            {kCap}, "the config has ", config_.logits_cap);
  }

  void CompareExperts(const ExpertsConfig& experts) {
    RequireOfFamily(saved_.Count("moe_latent_size", 0, /*least=*/0) == experts.latent_size,
                    "moe_latent_size");
    const RoutingRule& ours = experts.routing;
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
  SavedCode code_;
  const Json& overrides_;
  const DecoderConfig& config_;
  FamilyKeys keys_;
};

}  // namespace

absl::Status ReconcileWithSave(const MegatronSettings& settings, const Json& overrides,
                               ModelConfig& config) {
  if (!settings.DescribesModel() || settings.converted) return absl::OkStatus();
  DecoderConfig& decoder = config.decoder;
  RETURN_IF_ERROR(Annotate(Reconciler(settings, overrides, config).Run(), settings.source));
  ConfigReader saved(settings.values);
  if (decoder.Has<ExpertsConfig>() && IsOn(saved.Find("moe_expert_capacity_factor"))) {
    config.notices.push_back(settings.source +
                             ": moe_expert_capacity_factor is for training; chorus drops no token");
  }
  for (LayerConfig& layer : decoder.layers) {
    for (BlockConfig& block : layer.blocks) {
      if (IsGemmaCode(ReadSavedCode(saved)) && IsInsideLinear(block.norm_after))
        block.norm_after.epsilon = kMegatronPostNormEpsilon;
    }
  }
  for (LatentConfig* latent : decoder.All<LatentConfig>())
    latent->norm_epsilon = static_cast<float>(ReadSavedEpsilon(saved));
  for (RecurrentConfig* recurrent : decoder.All<RecurrentConfig>()) {
    if (recurrent->is_mamba()) recurrent->norm_epsilon = static_cast<float>(kMegatronMambaEpsilon);
  }
  return absl::OkStatus();
}

}  // namespace chorus
