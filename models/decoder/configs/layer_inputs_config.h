// The settings and weights of per-layer embeddings, which give each layer a short vector of its
// own for each token.
#pragma once

#include "models/decoder/weight.h"

namespace chorus {

// These lie outside the layers, although the first layer computes with them.
struct LayerInputsWeights {
  Weight table;
  Module projection;
  Module norm;
};

// Makes the vectors of all layers from a token's id and its embedding. It must be the first block.
struct LayerInputsConfig {
  using Runner = class LayerInputs;

  LayerInputsWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {}; }
  int64_t columns() const { return int64_t{layers} * size; }
  bool operator==(const LayerInputsConfig&) const = default;

  int vocab_size = 0;
  int layers = 0;
  int size = 0;
  float norm_epsilon = 0;
  std::string base;  // TensorNames::base
};

struct LayerInputGateWeights {
  Module gate;
  Module output;
};

// Gates its layer's vector by the hidden state, and projects that to the hidden size.
struct LayerInputGateConfig {
  using Runner = class LayerInputGate;

  LayerInputGateWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {}; }
  bool operator==(const LayerInputGateConfig&) const = default;

  int size = 0;
  Activation activation = Activation::kGeluTanh;
};

}  // namespace chorus
