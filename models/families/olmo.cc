#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {
namespace {

// OLMo normalises what a block gives, and not what it takes.
LlamaParts ReadOlmo(ConfigReader& config, std::optional<RopeDefaults> rope) {
  LlamaParts parts = ReadLlamaShape(config, {.norm_epsilon = 1e-5, .rope = rope});
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.mixer_norms.before = parts.mlp_norms.before = {};
  parts.NormalizeOutputs();
  parts.NormalizeQueriesAndKeys();
  parts.attention.norms_span_heads = true;
  return parts;
}

}  // namespace

DecoderConfig ReadOlmo2(ConfigReader& config) {
  LlamaParts parts = ReadOlmo(config, RopeDefaults());
  ReadLayerTypes(config, /*window=*/0, parts);
  return parts.Stack();
}

DecoderConfig ReadOlmo3(ConfigReader& config) {
  LlamaParts parts = ReadOlmo(config, std::nullopt);
  ReadLayerTypes(config, ReadWindow(config), parts, [](int layer) { return layer % 4 != 3; });
  DecoderConfig decoder = parts.Stack();
  const auto read_rope = [&](bool sliding, double theta) {
    return ReadRopeOfLayers(config, sliding, parts.attention.head_dim, decoder.max_positions,
                            {.theta = theta});
  };
  const Rope full = read_rope(/*sliding=*/false, 5e5);
  decoder.ropes = {full, read_rope(/*sliding=*/true, full.settings.theta)};
  UseSlidingRope(decoder);
  return decoder;
}

}  // namespace chorus
