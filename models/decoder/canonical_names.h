// Shows a Hugging Face checkpoint under the names of its DecoderConfig, however it was saved.
#pragma once

#include <memory>
#include <optional>

#include "models/checkpoint/checkpoint.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

struct LayerTensor {
  std::string prefix;  // up to the dot after the layer's number
  size_t layer = 0;
  std::string name;
};

// None for a tensor of no layer. The base is optional, since a model that was saved without its
// head has none.
std::optional<LayerTensor> SplitAtLayer(std::string_view name, const TensorNames& names);

// Stacked experts become a matrix each, a multimodal model's text model takes its place, and the
// weights for vision and multi-token prediction are left out. Refuses a tensor that is stored
// twice.
absl::StatusOr<std::unique_ptr<Checkpoint>> WithCanonicalNames(std::unique_ptr<Checkpoint> stored,
                                                               const DecoderConfig& config);

}  // namespace chorus
