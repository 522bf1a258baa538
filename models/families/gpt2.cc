#include <algorithm>
#include <cmath>

#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadGpt2(ConfigReader& config) {
  // transformers takes the other families' name for a setting first.
  const auto key = [&](const char* common, const char* own) {
    return config.Has(common) ? common : own;
  };
  LlamaParts parts;
  DecoderConfig& frame = parts.decoder;
  frame.vocab_size = config.Count("vocab_size");
  const int hidden = frame.hidden_size = config.Count(key("hidden_size", "n_embd"));
  frame.max_positions = config.Count(key("max_position_embeddings", "n_positions"), 1024);
  frame.tied_embeddings = config.Flag("tie_word_embeddings", true);
  frame.names = {.base = "transformer.",
                 .embedding = "wte",
                 .positions = "wpe",
                 .layers = "h.",
                 .transposed = true};
  frame.final_norm = {.name = "ln_f",
                      .epsilon = static_cast<float>(config.Positive("layer_norm_epsilon", 1e-5)),
                      .layer_norm = true};
  parts.mixer_norms.before = parts.Norm("ln_1");
  parts.mlp_norms.before = parts.Norm("ln_2");

  const char* heads_key = key("num_attention_heads", "n_head");
  const int heads = config.Count(heads_key);
  if (hidden % heads != 0) config.Refuse(heads_key, "it must divide n_embd");
  const bool by_head_size = config.Flag("scale_attn_weights", true);
  parts.attention = {.heads = heads,
                     .kv_heads = heads,
                     .head_dim = hidden / heads,
                     .qkv_bias = true,
                     .output_bias = true,
                     .names = {"attn.c_attn", "attn.c_attn", "attn.c_attn", "attn.c_proj"}};
  if (by_head_size)
    parts.attention.scale = static_cast<float>(1 / std::sqrt(parts.attention.head_dim));
  parts.mlp = {.size = config.Count("n_inner", 4 * std::min(hidden, 1 << 28)),
               .activation = ReadActivation(config, "activation_function", "gelu_new"),
               .biases = true,
               .names = {"", "mlp.c_fc", "mlp.c_proj"}};
  parts.layers.resize(ReadLayerCount(config, key("num_hidden_layers", "n_layer")));

  DecoderConfig decoder = parts.Stack();
  if (config.Flag("scale_attn_by_inverse_layer_idx", false)) {
    float depth = 0;
    for (AttentionConfig* attention : decoder.All<AttentionConfig>()) attention->scale /= ++depth;
  }
  return decoder;
}

}  // namespace chorus
