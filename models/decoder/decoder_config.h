// A model as a list of blocks, grouped in layers. A family fills one in.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "models/config/rope.h"
#include "models/decoder/configs/attention_config.h"
#include "models/decoder/configs/compressed_config.h"
#include "models/decoder/configs/experts_config.h"
#include "models/decoder/configs/latent_config.h"
#include "models/decoder/configs/layer_inputs_config.h"
#include "models/decoder/configs/mlp_config.h"
#include "models/decoder/configs/recurrent_config.h"
#include "models/decoder/configs/stream_gates_config.h"

namespace chorus {

// Each kind declares and lists its weights, and names the Block that runs it as its `Runner`.
using BlockKind = std::variant<AttentionConfig, LatentConfig, CompressedConfig, RecurrentConfig,
                               MlpConfig, ExpertsConfig, LayerInputsConfig, LayerInputGateConfig>;

// stream += norm_after(kind(norm_before(stream))). Either norm may be absent.
struct BlockConfig {
  Module DeclareNormBefore(const WeightScope& scope) const;
  Module DeclareNormAfter(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;

  BlockKind kind;
  NormConfig norm_before;
  NormConfig norm_after;
  StreamGatesConfig gates;  // in a model with several streams, the block's way in and out
};

// Blocks whose tensors share a prefix. A pipeline stage holds whole layers.
struct LayerConfig {
  // Its first block of that kind, or null.
  template <typename Kind>
  const Kind* Find() const {
    for (const BlockConfig& block : blocks) {
      if (const Kind* kind = std::get_if<Kind>(&block.kind)) return kind;
    }
    return nullptr;
  }
  Weight DeclareScale(const WeightScope& scope) const;

  std::vector<BlockConfig> blocks;
  std::string scale;  // the name of a number that multiplies the stream after them, if any
};

// Hugging Face's names outside the layers, less ".weight". The defaults are Llama's.
struct TensorNames {
  std::string head = "lm_head";
  std::string base = "model.";
  // These follow `base`.
  std::string embedding = "embed_tokens";
  std::string positions;  // a learned position table, if any
  std::string layers = "layers.";
  bool transposed = false;  // the layers' matrices are stored as [inputs, outputs]
  // How the names of tensors start that published checkpoints hold and the model never reads.
  std::vector<std::string> unread;
  // Parts of other spellings of the names, and what each becomes. They are replaced in order.
  std::vector<std::pair<std::string, std::string>> renamings;
};

struct OuterWeights {
  Weight embedding;
  Weight positions;  // may be absent
  Module final_norm;
  Weight head;  // declared even if it is tied
};

struct QuantizationConfig;

struct DecoderConfig {
  int context_length() const;
  OuterWeights Declare() const;
  WeightScope ScopeOf(size_t layer) const;

  // The model's first block of that kind, or null.
  template <typename Kind>
  const Kind* Find() const {
    for (const LayerConfig& layer : layers) {
      if (const Kind* kind = layer.Find<Kind>()) return kind;
    }
    return nullptr;
  }
  template <typename Kind>
  bool Has() const {
    return Find<Kind>() != nullptr;
  }
  template <typename Kind>
  std::vector<const Kind*> All() const {
    return Collect<const Kind>(layers);
  }
  template <typename Kind>
  std::vector<Kind*> All() {
    return Collect<Kind>(layers);
  }

  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  std::vector<LayerConfig> layers;
  std::vector<Rope> ropes;  // blocks refer to them by index
  NormConfig final_norm{.name = "norm"};
  StreamGatesConfig final_gates;  // if a token has several streams, they join for the final norm

  bool tied_embeddings = false;
  bool first_layers_only = false;  // the user chose their number, so more may be stored
  float embedding_scale = 1;
  float residual_scale = 1;  // on what each block adds to the stream
  float logits_scale = 1;
  float logits_cap = 0;  // see RescaleOp::soft_cap

  TensorNames names;
  std::shared_ptr<const QuantizationConfig> quantization;  // null unless the weights are stored so

 private:
  template <typename Kind, typename Layers>
  static std::vector<Kind*> Collect(Layers& layers) {
    std::vector<Kind*> found;
    for (auto& layer : layers) {
      for (auto& block : layer.blocks) {
        if (Kind* kind = std::get_if<std::remove_const_t<Kind>>(&block.kind)) found.push_back(kind);
      }
    }
    return found;
  }
};

}  // namespace chorus
