// Settings that several families spell in the same way.
#pragma once

#include <optional>
#include <string_view>

#include "models/config/config_reader.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

inline constexpr int kMaxLayers = 4096;

// What transformers assumes for a family when its config is silent.
struct LlamaDefaults {
  int max_positions = 2048;
  std::optional<int> head_dim;  // else hidden size / heads
  std::optional<int> kv_heads;  // else as many as heads
};

// Llama's decoder with no biases and full attention.
DecoderConfig ReadLlamaShape(ConfigReader& config, const LlamaDefaults& defaults = {});

Activation ReadActivation(ConfigReader& config, std::string_view key, std::string_view fallback);

// `count` layers of full attention, scaled by 1 / sqrt(head_dim).
void AddLayers(ConfigReader& config, std::string_view count_key, DecoderConfig& decoder);

// Gives a window to the layers that `layer_types` names, or without that list to those from
// `first_sliding` on. Refuses other kinds of layer.
void ReadLayerTypes(ConfigReader& config, int window, int first_sliding, DecoderConfig& decoder);

// `sliding_window`, where null means none and silence means 4,096.
int ReadWindow(ConfigReader& config);

}  // namespace chorus
