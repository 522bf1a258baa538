#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadLlama(ConfigReader& config) {
  DecoderConfig decoder = ReadLlamaShape(config);
  decoder.qkv_bias = decoder.attention_output_bias = config.Flag("attention_bias", false);
  decoder.mlp_bias = config.Flag("mlp_bias", false);
  ReadLayerTypes(config, /*window=*/0, /*first_sliding=*/0, decoder);
  return decoder;
}

}  // namespace chorus
