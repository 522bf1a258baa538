#include "models/families/blocks.h"
#include "models/families/common.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {
namespace {

// A null is false to transformers, and silence is true.
bool ReadUsualFlag(ConfigReader& config, std::string_view key) {
  return config.Flag(key, !config.IsNull(key));
}

void ReadLatentAttention(ConfigReader& config, DecoderConfig& decoder) {
  const int rope_dim = ReadCountUpTo(config, "qk_rope_head_dim", 64, kMaxHeadDim);
  if (rope_dim % 2 != 0) config.Refuse("qk_rope_head_dim", "it must be even");
  const int room = kMaxHeadDim - rope_dim;
  decoder.latent = {
      .query_rank = config.Count("q_lora_rank", config.IsNull("q_lora_rank") ? 0 : 1536),
      .latent_rank = ReadCountUpTo(config, "kv_lora_rank", 512, room),
      .rope_dim = rope_dim,
      .value_dim = ReadCountUpTo(config, "v_head_dim", 128, kMaxHeadDim),
      .rope_interleaved = ReadUsualFlag(config, "rope_interleave")};
  decoder.head_dim = ReadCountUpTo(config, "qk_nope_head_dim", 128, room) + rope_dim;
  decoder.kv_heads = config.Count("num_key_value_heads", decoder.heads);
  if (decoder.kv_heads != decoder.heads) {
    config.Refuse("num_key_value_heads", "it must equal num_attention_heads");
  }
  CheckWidth(config, "num_attention_heads", int64_t{decoder.heads} * kMaxHeadDim);
  CheckWidth(config, "q_lora_rank", decoder.latent->query_rank);
  decoder.qkv_bias = decoder.attention_output_bias = config.Flag("attention_bias", false);
  decoder.rope = ReadRope(config, rope_dim, decoder.max_positions);
  AddLayers(config, "num_hidden_layers", decoder);
  ReadLayerTypes(config, /*window=*/0, /*first_sliding=*/0, decoder);
  for (LayerConfig& layer : decoder.layers) {
    layer.attention_scale = static_cast<float>(layer.attention_scale * decoder.rope->logit_gain);
  }
}

void ReadRouting(ConfigReader& config, int experts, RoutingRule& rule) {
  config.Require("scoring_func", "sigmoid");
  config.Require("topk_method", "noaux_tc");
  rule.scoring = Scoring::kSigmoid;
  rule.normalize = ReadUsualFlag(config, "norm_topk_prob");
  rule.scale = static_cast<float>(config.Positive("routed_scaling_factor", 2.5));
  rule.groups = config.Count("n_group", config.IsNull("n_group") ? 1 : 8);
  rule.top_groups = config.Count("topk_group", config.IsNull("topk_group") ? rule.groups : 4);
  const int group_size = experts / rule.groups;
  if (experts % rule.groups != 0 || group_size < 2) {
    config.Refuse("n_group", "it must divide n_routed_experts into groups of two or more");
  } else if (rule.top_groups > rule.groups) {
    config.Refuse("topk_group", "it must not be above n_group");
  } else if (rule.top_k > rule.top_groups * group_size) {
    config.Refuse("num_experts_per_tok", "the groups that topk_group allows have fewer experts");
  }
}

}  // namespace

DecoderConfig ReadDeepseekV3(ConfigReader& config) {
  DecoderConfig decoder = ReadLlamaFrame(config, {.max_positions = 4096});
  ReadLatentAttention(config, decoder);

  ExpertsConfig experts = ReadExperts(
      config,
      {.count = {"n_routed_experts", 256}, .size = {"moe_intermediate_size", 2048}, .top_k = 8});
  ReadRouting(config, experts.count, experts.routing);
  const int64_t shared_size =
      int64_t{experts.size} *
      config.Count("n_shared_experts", config.IsNull("n_shared_experts") ? 0 : 1, /*least=*/0);
  CheckWidth(config, "n_shared_experts", shared_size);
  experts.shared_size = static_cast<int>(shared_size);
  config.Require("moe_layer_freq", 1);
  const int first_sparse = config.Count("first_k_dense_replace", 3, /*least=*/0);
  AddExperts(experts, decoder, [&](int layer) { return layer >= first_sparse; });
  decoder.names.experts.router_bias = "mlp.gate.e_score_correction_bias";
  return decoder;
}

}  // namespace chorus
