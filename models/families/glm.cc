#include "models/families/blocks.h"
#include "models/families/families.h"
#include "models/families/latent.h"

namespace chorus {

DecoderConfig ReadGlm4Moe(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 131072,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope = RopeDefaults{.partial_factor = 0.5}});
  ReadLayerTypes(config, /*window=*/0, parts);
  parts.attention.qkv_bias = config.Flag("attention_bias", false);
  if (config.Flag("use_qk_norm", false)) parts.NormalizeQueriesAndKeys();

  ReadExperts(
      config,
      {.count = {"n_routed_experts", 128}, .size = {"moe_intermediate_size", 1408}, .top_k = 8},
      parts.experts);
  ReadGroupedRouting(config, {}, parts.experts);
  ReadSharedExperts(config, parts.experts);
  const int first_sparse = config.Count("first_k_dense_replace", 1, /*least=*/0);
  PlaceExperts(parts, [&](int layer) { return layer >= first_sparse; });
  return parts.Stack();
}

DecoderConfig ReadGlm4MoeLite(ConfigReader& config) {
  LlamaParts parts = ReadLlamaFrame(config, {.max_positions = 202752, .norm_epsilon = 1e-5});
  parts.other_attention =
      ReadLatentAttention(config, {.query_rank = 768, .plain_dim = 192, .value_dim = 256}, parts);
  ReadLayerTypes(config, /*window=*/0, parts);

  ReadExperts(
      config,
      {.count = {"n_routed_experts", 64}, .size = {"moe_intermediate_size", 1536}, .top_k = 4},
      parts.experts);
  ReadGroupedRouting(config, {.scale = 1.8}, parts.experts);
  ReadSharedExperts(config, parts.experts);
  PlaceExpertsByType(config, /*first_sparse=*/1, parts);
  return parts.Stack();
}

}  // namespace chorus
