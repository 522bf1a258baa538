#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {
namespace {

DecoderConfig ReadQwenShape(ConfigReader& config, std::optional<int> head_dim) {
  DecoderConfig decoder =
      ReadLlamaShape(config, {.max_positions = 32768, .head_dim = head_dim, .kv_heads = 32});
  const int window = config.Flag("use_sliding_window", false) ? ReadWindow(config) : 0;
  ReadLayerTypes(config, window, config.Count("max_window_layers", 28, /*least=*/0), decoder);
  return decoder;
}

}  // namespace

DecoderConfig ReadQwen2(ConfigReader& config) {
  DecoderConfig decoder = ReadQwenShape(config, std::nullopt);
  decoder.qkv_bias = true;
  return decoder;
}

DecoderConfig ReadQwen3(ConfigReader& config) {
  DecoderConfig decoder = ReadQwenShape(config, 128);
  decoder.qkv_bias = decoder.attention_output_bias = config.Flag("attention_bias", false);
  decoder.names.query_norm = "self_attn.q_norm";
  decoder.names.key_norm = "self_attn.k_norm";
  return decoder;
}

}  // namespace chorus
