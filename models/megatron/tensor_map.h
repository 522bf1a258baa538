// Lists a model's weights as Megatron's tensors, for reading and writing alike.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/decoder/decoder_config.h"
#include "parallel/range.h"

namespace chorus {

// Consecutive rows of a Hugging Face tensor. Rows are outputs, also where it is stored transposed.
struct HfRows {
  std::string tensor;
  Range rows;
  bool unread = false;  // as in MegatronRole
};

// Which pipeline stage holds a tensor.
enum class Placement : uint8_t { kFirstStage, kLayer, kLastStage };

// A GPTModel has our layers. A hybrid stack makes each block a layer of its own.
enum class LayerStack : uint8_t { kGpt, kHybrid };

// A recurrent layer's projection and convolution are made of unequal runs of rows. torch_dist gives
// each run a key, and a legacy rank holds its share of each, one after another.
struct FusedPart {
  std::string suffix;  // of the key
  int64_t first_row = 0;
  int64_t fused_rows = 0;
};

// A whole, unsharded tensor of one layer and expert: a matrix of [rows, columns], or with no
// columns a vector.
struct MegatronTensor : MegatronRole {
  std::optional<FusedPart> part;
  Placement placement = Placement::kLayer;
  int layer = 0;  // as Megatron counts them
  // A stacked key has a place for each layer that has this tensor, which need not be all.
  int place_in_stack = 0;
  int stacked_layers = 0;

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<HfRows> pieces;  // stacked in this order, they are the tensor
  bool filter = false;         // both formats store it as [rows, 1, columns]
  bool hf_transposed = false;  // the pieces' tensors are stored as [columns, rows]

  // The keys of a checkpoint whose layers are numbered, and of one that stacks them on a new axis.
  // Both stack the experts, on the next axis.
  std::string NumberedKey() const;
  std::string StackedKey() const;

  // Hugging Face's values less those of a save that is, or is not, zero-centred.
  int Shift(bool zero_centred) const {
    return norm_scale ? int{zero_centred} - int{hf_zero_centred} : 0;
  }
};

inline constexpr std::string_view kMegatronLayers = "decoder.layers.";
inline constexpr std::string_view kHybridFinalNorm = "decoder.final_norm";

// As Bridge has it: only a hybrid stack can hold Mamba layers, and Qwen3.5 and the models
// with sparse attention are one too. Qwen3-Next is not.
LayerStack UsualStack(const DecoderConfig& config);

int64_t CountMegatronLayers(const DecoderConfig& config, LayerStack stack);

// In the order of the forward pass. Tied embeddings have no output layer.
std::vector<MegatronTensor> MapMegatronTensors(const DecoderConfig& config, LayerStack stack);

// The shape in which Hugging Face stores each tensor that `tensors` are made of.
std::map<std::string, std::vector<int64_t>> HfShapes(const std::vector<MegatronTensor>& tensors);

}  // namespace chorus
