#include "models/families/common.h"

#include <cmath>

namespace chorus {

DecoderConfig ReadLlamaShape(ConfigReader& config, const LlamaDefaults& defaults) {
  constexpr int kMaxHeadDim = 1 << 16;
  DecoderConfig decoder;
  decoder.vocab_size = config.Count("vocab_size");
  decoder.hidden_size = config.Count("hidden_size");
  decoder.mlp_size = config.Count("intermediate_size");
  decoder.heads = config.Count("num_attention_heads");
  const bool same_heads = !defaults.kv_heads || config.IsNull("num_key_value_heads");
  decoder.kv_heads =
      config.Count("num_key_value_heads", same_heads ? decoder.heads : defaults.kv_heads);
  if (decoder.heads % decoder.kv_heads != 0) {
    config.Refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  decoder.head_dim =
      config.Count("head_dim", defaults.head_dim.value_or(decoder.hidden_size / decoder.heads));
  if (decoder.head_dim < 1 || decoder.head_dim > kMaxHeadDim) {
    config.Refuse("head_dim", "the head size is out of range");
    return decoder;
  }
  decoder.max_positions = config.Count("max_position_embeddings", defaults.max_positions);
  decoder.rope = ReadRope(config, decoder.head_dim, decoder.max_positions);
  decoder.activation = ReadActivation(config, "hidden_act", "silu");
  decoder.norm_epsilon = static_cast<float>(config.Positive("rms_norm_eps", 1e-6));
  decoder.tied_embeddings = config.Flag("tie_word_embeddings", false);
  AddLayers(config, "num_hidden_layers", decoder);
  return decoder;
}

Activation ReadActivation(ConfigReader& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.Text(key, std::string(fallback));
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  if (name != "relu") config.Refuse(key, "chorus implements silu, gelu_new and relu");
  return Activation::kRelu;
}

void AddLayers(ConfigReader& config, std::string_view count_key, DecoderConfig& decoder) {
  const int count = config.Count(count_key);
  if (count > kMaxLayers) return config.Refuse(count_key, "the limit is 4096");
  decoder.layers.assign(count,
                        {.attention_scale = static_cast<float>(1 / std::sqrt(decoder.head_dim))});
}

void ReadLayerTypes(ConfigReader& config, int window, int first_sliding, DecoderConfig& decoder) {
  const std::vector<std::string> types = config.TextList("layer_types");
  if (config.Has("layer_types") && types.size() != decoder.layers.size()) {
    return config.Refuse("layer_types", "it needs one entry for each layer");
  }
  for (int i = 0; i < std::ssize(decoder.layers); ++i) {
    if (types.empty()) {
      decoder.layers[i].window = i >= first_sliding ? window : 0;
    } else if (types[i] == "sliding_attention" && window > 0) {
      decoder.layers[i].window = window;
    } else if (types[i] != "full_attention" && types[i] != "attention") {
      config.Refuse("layer_types",
                    "chorus does not implement " + types[i] + " layers for this model");
    }
  }
}

int ReadWindow(ConfigReader& config) {
  return config.Count("sliding_window", config.IsNull("sliding_window") ? 0 : 4096);
}

}  // namespace chorus
