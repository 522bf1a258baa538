#include <cmath>

#include "models/families/common.h"
#include "models/families/families.h"
#include "models/families/gemma.h"
#include "util/json.h"

namespace chorus {

LlamaParts ReadGemmaParts(ConfigReader& config, int vocab_size, bool zero_centered) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 131072,
                                             .head_dim = 256,
                                             .kv_heads = 4,
                                             .rope = std::nullopt,
                                             .tied_embeddings = true,
                                             .zero_centered_norms = zero_centered,
                                             .activation_key = "hidden_activation",
                                             .activation = "gelu_pytorch_tanh",
                                             .vocab_size = vocab_size,
                                             .heads = 8});
  DecoderConfig& decoder = parts.decoder;
  decoder.embedding_scale = static_cast<float>(std::sqrt(decoder.hidden_size));
  decoder.logits_cap = static_cast<float>(config.Positive("final_logit_softcapping", 0));
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.NormalizeQueriesAndKeys();
  parts.NormalizeOutputs();
  parts.mlp_norms.before = parts.Norm("pre_feedforward_layernorm");
  return parts;
}

DecoderConfig ReadGemma3(ConfigReader& config) {
  config.Require("use_bidirectional_attention", false);
  LlamaParts parts = ReadGemmaParts(config, /*vocab_size=*/262208, /*zero_centered=*/true);
  parts.attention.scale =
      static_cast<float>(1 / std::sqrt(config.Positive("query_pre_attn_scalar", 256)));
  const int period = config.Has("layer_types") ? 1 : config.Count("sliding_window_pattern", 6);
  ReadLayerTypes(config, ReadWindow(config), parts,
                 [&](int layer) { return (layer + 1) % period != 0; });

  DecoderConfig decoder = parts.Stack();
  const auto read_rope = [&](bool sliding, double theta) {
    return ReadRopeOfLayers(config, sliding, parts.attention.head_dim, decoder.max_positions,
                            {.theta = theta});
  };
  const Json* ropes = config.Find("rope_parameters");
  const bool has_own_settings = ropes != nullptr && ropes->contains("sliding_attention");
  const double local_theta = has_own_settings ? 1e4 : config.Positive("rope_local_base_freq", 1e4);
  decoder.ropes = {read_rope(/*sliding=*/false, 1e6), read_rope(/*sliding=*/true, local_theta)};
  UseSlidingRope(decoder);
  return decoder;
}

}  // namespace chorus
