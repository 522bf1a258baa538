#include "models/families/common.h"

#include <cmath>

#include "absl/strings/str_cat.h"

namespace chorus {

void LlamaParts::NormalizeQueriesAndKeys() {
  attention.query_norm = Norm("self_attn.q_norm");
  attention.key_norm = Norm("self_attn.k_norm");
}

void LlamaParts::NormalizeOutputs() {
  mixer_norms.after = Norm("post_attention_layernorm", "self_attention.linear_proj.post_layernorm");
  mlp_norms.after = Norm("post_feedforward_layernorm", "mlp.linear_fc2.post_layernorm");
}

DecoderConfig LlamaParts::Stack() const {
  DecoderConfig stacked = decoder;
  for (const Layer& layer : layers) {
    AttentionConfig windowed = attention;
    windowed.window = layer.window;
    const BlockKind mixer = layer.recurrent ? recurrent : other_attention.value_or(windowed);
    stacked.layers.push_back(
        {{{mixer, mixer_norms.before, mixer_norms.after},
          {layer.sparse ? BlockKind(experts) : mlp, mlp_norms.before, mlp_norms.after}}});
  }
  return stacked;
}

LlamaParts ReadLlamaFrame(ConfigReader& config, const LlamaDefaults& defaults) {
  LlamaParts parts;
  DecoderConfig& decoder = parts.decoder;
  decoder.vocab_size = config.Count("vocab_size", defaults.vocab_size);
  decoder.hidden_size = config.Count("hidden_size");
  if (defaults.dense_mlp) parts.mlp.size = config.Count("intermediate_size");
  parts.attention.heads = config.Count("num_attention_heads", defaults.heads);
  decoder.max_positions = config.Count("max_position_embeddings", defaults.max_positions);
  parts.mlp.activation = parts.experts.expert.activation = parts.experts.shared.activation =
      ReadActivation(config, defaults.activation_key, defaults.activation);
  decoder.final_norm.epsilon =
      static_cast<float>(config.Positive(defaults.epsilon_key, defaults.norm_epsilon));
  decoder.final_norm.layer_norm = defaults.layer_norm;
  decoder.final_norm.zero_centered = defaults.zero_centered_norms;
  decoder.tied_embeddings = config.Flag("tie_word_embeddings", defaults.tied_embeddings);
  parts.mixer_norms.before = parts.Norm("input_layernorm");
  parts.mlp_norms.before = parts.Norm("post_attention_layernorm");
  parts.layers.resize(ReadLayerCount(config));
  return parts;
}

LlamaParts ReadLlamaShape(ConfigReader& config, const LlamaDefaults& defaults) {
  LlamaParts parts = ReadLlamaFrame(config, defaults);
  DecoderConfig& decoder = parts.decoder;
  ReadHeads(config, defaults, decoder.hidden_size, parts.attention);
  if (!defaults.rope) return parts;
  decoder.ropes = {
      ReadRope(config, parts.attention.head_dim, decoder.max_positions, *defaults.rope)};
  parts.attention.rope = 0;
  return parts;
}

void ReadHeads(ConfigReader& config, const LlamaDefaults& defaults, int hidden_size,
               AttentionConfig& attention) {
  constexpr int kMostHeadDim = 1 << 16;  // back ends have lower limits
  const bool same_heads = !defaults.kv_heads || config.IsNull("num_key_value_heads");
  attention.kv_heads =
      config.Count("num_key_value_heads", same_heads ? attention.heads : defaults.kv_heads);
  if (attention.heads % attention.kv_heads != 0) {
    config.Refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  attention.head_dim =
      config.Count("head_dim", defaults.head_dim.value_or(hidden_size / attention.heads));
  if (attention.head_dim < 1 || attention.head_dim > kMostHeadDim) {
    config.Refuse("head_dim", "the head size is out of range");
    attention.head_dim = 2;
  }
  CheckWidth(config, "num_attention_heads", attention.query_size());
  attention.scale = static_cast<float>(1 / std::sqrt(attention.head_dim));
}

Activation ReadActivation(ConfigReader& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.Text(key, std::string(fallback));
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  if (name == "gelu") return Activation::kGelu;
  if (name == "relu2") return Activation::kSquaredRelu;
  if (name != "relu") config.Refuse(key, "chorus implements silu, gelu, gelu_new, relu and relu2");
  return Activation::kRelu;
}

int ReadLayerCount(ConfigReader& config, std::string_view key) {
  const int count = config.Count(key);
  if (count <= kMaxLayers) return count;
  config.Refuse(key, absl::StrCat("the limit is ", kMaxLayers));
  return 1;
}

void ReadLayerTypes(ConfigReader& config, int window, LlamaParts& parts,
                    absl::FunctionRef<bool(int)> slides) {
  const std::vector<std::string> types = config.TextList("layer_types");
  if (config.Has("layer_types") && types.size() != parts.layers.size()) {
    return config.Refuse("layer_types", "it needs one entry for each layer");
  }
  for (int i = 0; i < std::ssize(parts.layers); ++i) {
    if (types.empty()) {
      parts.layers[i].window = slides(i) ? window : 0;
    } else if (types[i] == "sliding_attention" && window > 0) {
      parts.layers[i].window = window;
    } else if (types[i] != "full_attention" && types[i] != "attention") {
      config.Refuse("layer_types",
                    "chorus does not implement " + types[i] + " layers for this model");
    }
  }
}

void UseSlidingRope(DecoderConfig& decoder) {
  for (AttentionConfig* attention : decoder.All<AttentionConfig>())
    attention->rope = attention->window > 0 ? 1 : 0;
}

int ReadWindow(ConfigReader& config, int usual) {
  return config.Count("sliding_window", config.IsNull("sliding_window") ? 0 : usual);
}

int ReadCountUpTo(ConfigReader& config, std::string_view key, int fallback, int most, int least) {
  const int count = config.Count(key, fallback, least);
  if (count <= most) return count;
  config.Refuse(key, absl::StrCat("the limit is ", most));
  return 1;
}

void CheckWidth(ConfigReader& config, std::string_view key, int64_t width) {
  if (width > 1 << 27) config.Refuse(key, "that makes a layer wider than 2^27");
}

}  // namespace chorus
