#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadGranite(ConfigReader& config) {
  DecoderConfig decoder = ReadLlama(config);
  decoder.embedding_scale = static_cast<float>(config.Positive("embedding_multiplier", 1));
  decoder.residual_scale = static_cast<float>(config.Positive("residual_multiplier", 1));
  decoder.logits_scale = static_cast<float>(1 / config.Positive("logits_scaling", 1));
  const auto attention_scale = static_cast<float>(config.Positive("attention_multiplier", 1));
  for (LayerConfig& layer : decoder.layers) layer.attention_scale = attention_scale;
  return decoder;
}

// Only its dense form: attention in every layer, and the shared MLP with no experts beside it.
DecoderConfig ReadGraniteHybrid(ConfigReader& config) {
  if (config.Count("num_local_experts", 8, /*least=*/0) > 0) {
    config.Refuse("num_local_experts", "chorus does not implement experts");
  }
  if (!config.Has("layer_types")) {
    config.Refuse("layer_types", "that means Mamba layers, which chorus does not implement");
  }
  if (config.Text("normalization_function", "rmsnorm") != "rmsnorm") {
    config.Refuse("normalization_function");
  }
  DecoderConfig decoder = ReadGranite(config);
  const std::string positions = config.Text("position_embedding_type", "nope");
  if (positions == "nope") {
    decoder.rope.reset();
  } else if (positions != "rope") {
    config.Refuse("position_embedding_type");
  }
  decoder.mlp_size = config.Count("shared_intermediate_size", 1024);
  decoder.mlp_bias = false;
  decoder.names.gate = decoder.names.up = "shared_mlp.input_linear";
  decoder.names.down = "shared_mlp.output_linear";
  return decoder;
}

}  // namespace chorus
