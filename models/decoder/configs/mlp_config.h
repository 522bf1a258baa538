// The settings and weights of an MLP: a layer's own, or an expert.
#pragma once

#include "models/decoder/weight.h"

namespace chorus {

// The defaults are Llama's. A gate and an up projection that have one name are one stacked tensor.
struct MlpNames {
  bool operator==(const MlpNames&) const = default;

  std::string gate = "mlp.gate_proj";  // empty for an MLP without one
  std::string up = "mlp.up_proj";
  std::string down = "mlp.down_proj";
};

struct MlpWeights {
  Module up;  // after the gate, if there is one
  Module down;
};

struct MlpConfig {
  using Runner = class Mlp;

  // `megatron` is the module that holds it there.
  MlpWeights Declare(const WeightScope& scope, std::string_view megatron = "mlp.") const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {"pre_mlp_layernorm", "mlp.linear_fc1", true}; }
  bool gated() const { return !names.gate.empty(); }
  // The rows of MlpWeights::up for these of its activations.
  std::vector<Range> UpRows(Range share) const;
  bool operator==(const MlpConfig&) const = default;

  int size = 0;
  Activation activation = Activation::kSilu;
  GateShape gate_shape;
  bool biases = false;
  MlpNames names;
};

}  // namespace chorus
