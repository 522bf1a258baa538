// Llama's layers with LayerNorm, or with an MLP that has no gate. These four families cover the
// plain settings of Megatron's GPT.
#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {
namespace {

// Biases by Llama's two flags, and no gate.
DecoderConfig ReadUngated(ConfigReader& config, const LlamaDefaults& defaults) {
  LlamaParts parts = ReadLlamaShape(config, defaults);
  ReadLayerTypes(config, /*window=*/0, parts);
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.mlp.biases = config.Flag("mlp_bias", false);
  parts.mlp.names.gate.clear();
  return parts.Stack();
}

}  // namespace

DecoderConfig ReadArcee(ConfigReader& config) {
  return ReadUngated(config, {.max_positions = 4096, .norm_epsilon = 1e-5, .activation = "relu2"});
}

DecoderConfig ReadNemotron(ConfigReader& config) {
  return ReadUngated(config, {.max_positions = 4096,
                              .norm_epsilon = 1e-5,
                              .rope = RopeDefaults{.partial_factor = 0.5},
                              .zero_centered_norms = true,
                              .layer_norm = true,
                              .epsilon_key = "norm_eps",
                              .activation = "relu2"});
}

DecoderConfig ReadStableLm(ConfigReader& config) {
  config.Require("qk_layernorm", false);
  config.Require("use_parallel_residual", false);
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 4096,
                                             .kv_heads = 32,
                                             .norm_epsilon = 1e-5,
                                             .rope = RopeDefaults{.partial_factor = 0.25},
                                             .layer_norm = true,
                                             .epsilon_key = "layer_norm_eps"});
  ReadLayerTypes(config, /*window=*/0, parts);
  parts.attention.qkv_bias = config.Flag("use_qkv_bias", false);
  return parts.Stack();
}

DecoderConfig ReadStarcoder2(ConfigReader& config) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 4096,
                                             .kv_heads = 2,
                                             .norm_epsilon = 1e-5,
                                             .tied_embeddings = true,
                                             .layer_norm = true,
                                             .epsilon_key = "norm_epsilon",
                                             .activation = "gelu_pytorch_tanh"});
  const int window = ReadWindow(config, /*usual=*/0);
  for (LlamaParts::Layer& layer : parts.layers) layer.window = window;
  parts.attention.qkv_bias = parts.attention.output_bias = parts.mlp.biases =
      config.Flag("use_bias", true);
  parts.mlp.names = {.gate = "", .up = "mlp.c_fc", .down = "mlp.c_proj"};
  return parts.Stack();
}

}  // namespace chorus
