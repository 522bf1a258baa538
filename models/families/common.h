// Settings that several families spell in the same way.
#pragma once

#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "models/config/config_reader.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

inline constexpr int kMaxLayers = 4096;

// What transformers assumes for a family when its config is silent.
struct LlamaDefaults {
  int max_positions = 2048;
  std::optional<int> head_dim;  // else hidden size / heads
  std::optional<int> kv_heads;  // else as many as heads
  double norm_epsilon = 1e-6;
  std::optional<RopeDefaults> rope = RopeDefaults();  // none if the family reads its own ropes
  bool dense_mlp = true;  // false if the family has no use for intermediate_size
  bool tied_embeddings = false;
  bool zero_centered_norms = false;
  bool layer_norm = false;  // else RMSNorm
  std::string_view epsilon_key = "rms_norm_eps";
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
  // Without these, the config must give them.
  std::optional<int> vocab_size;
  std::optional<int> heads;
};

// A model whose layers are each a mixer and an MLP, before they are stacked. A family starts from
// Llama's parts, and changes what differs.
struct LlamaParts {
  struct Layer {
    int window = 0;
    bool recurrent = false;  // in place of attention
    bool sparse = false;     // experts in place of the MLP
  };
  struct Norms {
    NormConfig before;
    NormConfig after;
  };

  // A norm like the final one.
  NormConfig Norm(std::string name, std::string in_megatron = "") const {
    return decoder.final_norm.Named(std::move(name), std::move(in_megatron));
  }
  void NormalizeQueriesAndKeys();
  // Under the names that Gemma and OLMo share.
  void NormalizeOutputs();
  DecoderConfig Stack() const;

  DecoderConfig decoder;  // with no layers
  std::vector<Layer> layers;
  AttentionConfig attention;
  std::optional<BlockKind> other_attention;  // takes its place in every layer
  RecurrentConfig recurrent;
  MlpConfig mlp;
  ExpertsConfig experts;
  Norms mixer_norms;
  Norms mlp_norms;
};

// Llama's parts but for its rope, its key heads and the size of a head.
LlamaParts ReadLlamaFrame(ConfigReader& config, const LlamaDefaults& defaults);

// Llama's parts, with no biases and full attention.
LlamaParts ReadLlamaShape(ConfigReader& config, const LlamaDefaults& defaults = {});

// The key heads and the size of a head, and the usual scale for that size.
void ReadHeads(ConfigReader& config, const LlamaDefaults& defaults, int hidden_size,
               AttentionConfig& attention);

Activation ReadActivation(ConfigReader& config, std::string_view key, std::string_view fallback);

int ReadLayerCount(ConfigReader& config, std::string_view key = "num_hidden_layers");

// Gives a window to the layers that `layer_types` names, or without that list to those that
// `slides` picks by number. Refuses other kinds of layer.
void ReadLayerTypes(
    ConfigReader& config, int window, LlamaParts& parts,
    absl::FunctionRef<bool(int)> slides = [](int) { return true; });

// Gives the layers with a window the second of the model's two ropes.
void UseSlidingRope(DecoderConfig& decoder);

// `sliding_window`, where null means none and silence means `usual`.
int ReadWindow(ConfigReader& config, int usual = 4096);

// ConfigReader::Count with an upper limit. Gives 1 after a fault.
int ReadCountUpTo(ConfigReader& config, std::string_view key, int fallback, int most,
                  int least = 1);

// Refuses `key` if it makes a layer so wide that the sum of a few such widths could overflow an
// int.
void CheckWidth(ConfigReader& config, std::string_view key, int64_t width);

}  // namespace chorus
