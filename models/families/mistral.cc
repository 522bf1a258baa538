#include "models/families/common.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {

DecoderConfig ReadMistral(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 131072, .kv_heads = 8});
  ReadLayerTypes(config, ReadWindow(config), parts);
  return parts.Stack();
}

DecoderConfig ReadMinistral3(ConfigReader& config) {
  constexpr const char* kGrowth = "llama_4_scaling_beta";
  constexpr RopeDefaults kRope{.theta = 1e4, .scaling = R"({"rope_type": "yarn", "rope_theta": 1e6,
      "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1})"};
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 262144,
                                             .head_dim = 128,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope = kRope});
  ReadLayerTypes(config, ReadWindow(config, /*usual=*/0), parts);
  Rope& rope = parts.decoder.ropes[0];
  const Json* settings = config.Find("rope_parameters");
  const Json* growth = settings != nullptr ? FindMember(*settings, kGrowth) : nullptr;
  if (growth != nullptr && !(growth->is_number() && *growth >= 0 && *growth <= 1000)) {
    config.Refuse("rope_parameters", "its llama_4_scaling_beta must be from 0 to 1000");
  } else {
    parts.attention.query_growth = growth != nullptr ? growth->get<float>() : 0.1F;
  }
  parts.attention.growth_period = rope.settings.original_context;
  rope.ignored_keys.erase(kGrowth);
  return parts.Stack();
}

}  // namespace chorus
