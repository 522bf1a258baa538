#include "models/families/blocks.h"
#include "models/families/families.h"
#include "models/families/latent.h"
#include "util/json.h"

namespace chorus {

// Kimi K2 is the same model in other sizes.
DecoderConfig ReadDeepseekV3(ConfigReader& config) {
  LlamaParts parts = ReadLlamaFrame(config, {.max_positions = 4096});
  parts.other_attention = ReadLatentAttention(config, {}, parts);
  ReadLayerTypes(config, /*window=*/0, parts);

  ReadExperts(
      config,
      {.count = {"n_routed_experts", 256}, .size = {"moe_intermediate_size", 2048}, .top_k = 8},
      parts.experts);
  ReadGroupedRouting(config, {.groups = 8, .top_groups = 4, .scale = 2.5}, parts.experts);
  ReadSharedExperts(config, parts.experts);
  config.Require("moe_layer_freq", 1);
  const int first_sparse = config.Count("first_k_dense_replace", 3, /*least=*/0);
  PlaceExperts(parts, [&](int layer) { return layer >= first_sparse; });
  return parts.Stack();
}

}  // namespace chorus
