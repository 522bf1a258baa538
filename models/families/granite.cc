#include "models/families/blocks.h"
#include "models/families/common.h"
#include "models/families/families.h"
#include "models/families/mamba.h"
#include "util/json.h"

namespace chorus {
namespace {

void ReadMultipliers(ConfigReader& config, DecoderConfig& decoder) {
  decoder.embedding_scale = static_cast<float>(config.Positive("embedding_multiplier", 1));
  decoder.residual_scale = static_cast<float>(config.Positive("residual_multiplier", 1));
  decoder.logits_scale = static_cast<float>(1 / config.Positive("logits_scaling", 1));
  const auto attention_scale = static_cast<float>(config.Positive("attention_multiplier", 1));
  for (LayerConfig& layer : decoder.layers) layer.attention_scale = attention_scale;
}

// With no experts, the shared MLP is the dense one.
DecoderConfig ReadSparseGranite(ConfigReader& config, bool shared_mlp) {
  DecoderConfig decoder = ReadLlamaShape(config);
  decoder.qkv_bias = decoder.attention_output_bias = config.Flag("attention_bias", false);
  ReadMultipliers(config, decoder);
  ExpertsConfig experts = ReadExperts(config, {.count = {"num_local_experts", 8},
                                               .size = {"intermediate_size"},
                                               .top_k = 2,
                                               .may_be_none = shared_mlp});
  if (shared_mlp) {
    constexpr const char* kKey = "shared_intermediate_size";
    decoder.mlp_size = experts.shared_size =
        config.Count(kKey, 1024, /*least=*/experts.count > 0 ? 0 : 1);
    CheckWidth(config, kKey, experts.shared_size);
  }
  AddExperts(experts, decoder);

  TensorNames& names = decoder.names;
  names.gate = names.up = "shared_mlp.input_linear";
  names.down = "shared_mlp.output_linear";
  names.experts = {.router = "block_sparse_moe.router.layer",
                   .experts = "block_sparse_moe.experts.",
                   .stacked_gate_up = "block_sparse_moe.input_linear.weight",
                   .stacked_down = "block_sparse_moe.output_linear.weight",
                   .shared_gate = names.gate,
                   .shared_up = names.up,
                   .shared_down = names.down};
  return decoder;
}

}  // namespace

DecoderConfig ReadGranite(ConfigReader& config) {
  DecoderConfig decoder = ReadLlama(config);
  ReadMultipliers(config, decoder);
  return decoder;
}

DecoderConfig ReadGraniteMoe(ConfigReader& config) {
  DecoderConfig decoder = ReadSparseGranite(config, /*shared_mlp=*/false);
  ReadLayerTypes(config, /*window=*/0, /*first_sliding=*/0, decoder);
  return decoder;
}

DecoderConfig ReadGraniteHybrid(ConfigReader& config) {
  config.Require("normalization_function", "rmsnorm");
  DecoderConfig decoder = ReadSparseGranite(config, /*shared_mlp=*/true);
  const std::string positions = config.Text("position_embedding_type", "nope");
  if (positions == "nope") {
    decoder.rope.reset();
  } else if (positions != "rope") {
    config.Refuse("position_embedding_type");
  }
  if (ReadRecurrentLayers(config, /*attention_interval=*/0, decoder)) {
    decoder.recurrent = ReadMamba(config, decoder.hidden_size);
  }
  decoder.names.recurrent = "mamba.";
  return decoder;
}

}  // namespace chorus
