#include "models/families/blocks.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {

DecoderConfig ReadGptOss(ConfigReader& config) {
  constexpr RopeDefaults kRope{.theta = 150000, .scaling = R"({"rope_type": "yarn", "factor": 32,
      "truncate": false, "original_max_position_embeddings": 4096})"};
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 131072,
                                             .head_dim = 64,
                                             .kv_heads = 8,
                                             .norm_epsilon = 1e-5,
                                             .rope = kRope});
  ReadLayerTypes(config, ReadWindow(config, /*usual=*/128), parts,
                 [](int layer) { return layer % 2 == 0; });
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", true);
  parts.attention.names.sinks = "self_attn.sinks";

  ExpertsConfig& experts = parts.experts;
  ReadExperts(config,
              {.count = {"num_local_experts", 128}, .size = {"intermediate_size"}, .top_k = 4},
              experts);
  PlaceExperts(parts);
  config.Require("hidden_act", "silu");
  experts.expert.gate_shape = {
      .limit = static_cast<float>(config.Positive("swiglu_limit", 7)),
      .sharpness = static_cast<float>(config.Positive("swiglu_alpha", 1.702)),
      .up_shift = 1};
  experts.expert.biases = experts.router_bias = true;
  experts.names = {.router = "mlp.router",
                   .stacked_gate_up = "mlp.experts.gate_up_proj",
                   .stacked_down = "mlp.experts.down_proj",
                   .stacks_alternate = true};
  return parts.Stack();
}

}  // namespace chorus
