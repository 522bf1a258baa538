#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadSmolLm3(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 32768,
                                             .kv_heads = 4,
                                             .rope = RopeDefaults{.theta = 2e6},
                                             .tied_embeddings = true});
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.mlp.biases = config.Flag("mlp_bias", false);

  // Despite its name, the list has a 1 for each layer that has rope.
  const std::vector<int> rotated = config.CountList("no_rope_layers", /*least=*/0);
  if (config.Has("no_rope_layers") && rotated.size() < parts.layers.size()) {
    config.Refuse("no_rope_layers", "it needs one entry for each layer");
    return {};
  }
  const int interval = rotated.empty() ? config.Count("no_rope_layer_interval", 4) : 1;
  const auto lacks_rope = [&](int layer) {
    return rotated.empty() ? (layer + 1) % interval == 0 : rotated[layer] == 0;
  };
  const int window = config.Flag("use_sliding_window", false) ? ReadWindow(config, /*usual=*/0) : 0;
  ReadLayerTypes(config, window, parts, lacks_rope);

  DecoderConfig decoder = parts.Stack();
  int layer = 0;
  for (AttentionConfig* attention : decoder.All<AttentionConfig>()) {
    if (lacks_rope(layer++)) attention->rope.reset();
  }
  return decoder;
}

}  // namespace chorus
