// The settings and weights of a Mamba-2 or Gated DeltaNet layer.
#pragma once

#include <limits>

#include "models/decoder/weight.h"
#include "runtime/recurrence_op.h"

namespace chorus {

// The channels are all queries, all keys and all values. Mamba calls them C, B and x.
struct RecurrentWeights {
  Module input;  // the channels, the gates, the steps, and for Gated DeltaNet the betas
  Module convolution;
  Weight log_rates;
  Weight step_bias;
  Weight skip;  // only Mamba has it
  Module norm;
  Module output;
};

struct RecurrentConfig {
  using Runner = class RecurrentMixer;

  RecurrentWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  MegatronNorm NormBefore() const;
  bool is_mamba() const { return shape.rule == RecurrenceRule::kMamba2; }

  RecurrentShape shape;
  bool conv_bias = false;
  bool input_bias = false;
  bool output_bias = false;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
  float norm_epsilon = 0;
  // Goes before its tensors, which have the names of their rule's first models.
  std::string module = "linear_attn.";
  // As Qwen3-Next has them: `in_proj_qkvz` and `in_proj_ba`, each with one key head after another.
  bool inputs_by_key_head = false;
};

}  // namespace chorus
