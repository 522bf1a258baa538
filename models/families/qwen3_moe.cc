#include "models/families/blocks.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadQwen3Moe(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 32768, .kv_heads = 4});
  ReadLayerTypes(config, config.Flag("use_sliding_window", false) ? ReadWindow(config) : 0, parts);
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.NormalizeQueriesAndKeys();

  ReadExperts(config,
              {.count = {"num_experts", 128},
               .size = {"moe_intermediate_size", 768},
               .top_k = 8,
               .may_be_none = true},
              parts.experts);
  parts.experts.routing.normalize = config.Flag("norm_topk_prob", false);
  if (config.Count("shared_expert_intermediate_size", 0, /*least=*/0) > 0) {
    config.Refuse("shared_expert_intermediate_size", "this family has no shared expert");
  }
  PlaceExpertsByStep(config, parts);
  return parts.Stack();
}

}  // namespace chorus
