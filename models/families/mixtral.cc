#include "models/families/blocks.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {
namespace {

void ReadNumberedMatrices(ConfigReader& config, const ExpertSettings& settings, LlamaParts& parts) {
  ReadExperts(config, settings, parts.experts);
  PlaceExperts(parts);
  parts.experts.expert.names = {.gate = "w1", .up = "w3", .down = "w2"};
  parts.experts.names = {.router = "block_sparse_moe.gate", .experts = "block_sparse_moe.experts."};
}

}  // namespace

DecoderConfig ReadMixtral(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 131072,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope = RopeDefaults{.theta = 1e6}});
  ReadLayerTypes(config, ReadWindow(config, /*usual=*/0), parts);
  ReadNumberedMatrices(
      config, {.count = {"num_local_experts", 8}, .size = {"intermediate_size"}, .top_k = 2},
      parts);
  return parts.Stack();
}

DecoderConfig ReadMiniMaxM2(ConfigReader& config) {
  const double head_dim = config.Count("head_dim", 128);
  const Json* stated = config.Find("rope_parameters");
  const bool has_factor = stated != nullptr && stated->contains("partial_rotary_factor");
  const double rotated = has_factor ? head_dim : config.Positive("rotary_dim", head_dim);
  const RopeDefaults rope{.theta = 5e6, .partial_factor = rotated / head_dim};
  LlamaParts parts = ReadLlamaShape(
      config, {.max_positions = 196608, .head_dim = 128, .kv_heads = 8, .rope = rope});
  ReadLayerTypes(config, /*window=*/0, parts);
  config.Require("use_qk_norm", true);
  config.Require("qk_norm_type", "per_layer");
  parts.NormalizeQueriesAndKeys();
  parts.attention.norms_span_heads = true;

  ReadNumberedMatrices(
      config, {.count = {"num_local_experts", 256}, .size = {"intermediate_size"}, .top_k = 8},
      parts);
  config.Require("scoring_func", "sigmoid");
  parts.experts.routing.scoring = Scoring::kSigmoid;
  parts.experts.names.choice_bias = "block_sparse_moe.e_score_correction_bias";
  return parts.Stack();
}

}  // namespace chorus
