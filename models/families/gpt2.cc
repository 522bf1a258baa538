#include <algorithm>

#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadGpt2(ConfigReader& config) {
  DecoderConfig decoder;
  decoder.vocab_size = config.Count("vocab_size");
  // transformers takes the other families' name for a setting first.
  const auto key = [&](const char* common, const char* own) {
    return config.Has(common) ? common : own;
  };
  const char* heads = key("num_attention_heads", "n_head");
  decoder.hidden_size = config.Count(key("hidden_size", "n_embd"));
  decoder.mlp_size = config.Count("n_inner", 4 * std::min(decoder.hidden_size, 1 << 28));
  decoder.heads = decoder.kv_heads = config.Count(heads);
  if (decoder.hidden_size % decoder.heads != 0) config.Refuse(heads, "it must divide n_embd");
  decoder.head_dim = decoder.hidden_size / decoder.heads;
  decoder.max_positions = config.Count(key("max_position_embeddings", "n_positions"), 1024);
  decoder.activation = ReadActivation(config, "activation_function", "gelu_new");
  decoder.layer_norm = true;
  decoder.norm_epsilon = static_cast<float>(config.Positive("layer_norm_epsilon", 1e-5));
  decoder.qkv_bias = decoder.attention_output_bias = decoder.mlp_bias = true;
  decoder.tied_embeddings = config.Flag("tie_word_embeddings", true);

  AddLayers(config, key("num_hidden_layers", "n_layer"), decoder);
  const bool by_head_size = config.Flag("scale_attn_weights", true);
  const bool by_depth = config.Flag("scale_attn_by_inverse_layer_idx", false);
  float depth = 0;
  for (LayerConfig& layer : decoder.layers) {
    if (!by_head_size) layer.attention_scale = 1;
    if (by_depth) layer.attention_scale /= ++depth;
  }

  decoder.names = {.base = "transformer.",
                   .embedding = "wte",
                   .positions = "wpe",
                   .final_norm = "ln_f",
                   .layers = "h.",
                   .attention_norm = "ln_1",
                   .query = "attn.c_attn",
                   .key = "attn.c_attn",
                   .value = "attn.c_attn",
                   .attention_output = "attn.c_proj",
                   .mlp_norm = "ln_2",
                   .gate = "",
                   .up = "mlp.c_fc",
                   .down = "mlp.c_proj",
                   .transposed = true};
  return decoder;
}

}  // namespace chorus
