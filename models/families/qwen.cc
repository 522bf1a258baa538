#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {
namespace {

LlamaParts ReadQwenShape(ConfigReader& config, std::optional<int> head_dim) {
  LlamaParts parts =
      ReadLlamaShape(config, {.max_positions = 32768, .head_dim = head_dim, .kv_heads = 32});
  const int window = config.Flag("use_sliding_window", false) ? ReadWindow(config) : 0;
  const int first_sliding = config.Count("max_window_layers", 28, /*least=*/0);
  ReadLayerTypes(config, window, parts, [&](int layer) { return layer >= first_sliding; });
  return parts;
}

}  // namespace

DecoderConfig ReadQwen2(ConfigReader& config) {
  LlamaParts parts = ReadQwenShape(config, std::nullopt);
  parts.attention.qkv_bias = true;
  return parts.Stack();
}

DecoderConfig ReadQwen3(ConfigReader& config) {
  LlamaParts parts = ReadQwenShape(config, 128);
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.NormalizeQueriesAndKeys();
  return parts.Stack();
}

}  // namespace chorus
