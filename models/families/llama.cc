#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadLlama(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config);
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.mlp.biases = config.Flag("mlp_bias", false);
  ReadLayerTypes(config, /*window=*/0, parts);
  return parts.Stack();
}

}  // namespace chorus
