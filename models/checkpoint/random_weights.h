// Stands in for a checkpoint where only speed matters: the device makes up the weights.
#pragma once

#include "models/checkpoint/no_weights.h"
#include "models/checkpoint/weight_spec.h"
#include "runtime/random_field.h"

namespace chorus {

class RandomWeights final : public NoWeights {
 public:
  bool is_random() const override { return true; }
};

// This rank's share of one segment. A value depends only on the stored tensor's name and its place
// in that tensor, so every layout and device runs the same model.
RandomField RandomShareOf(const WeightSpec& spec, const Segment& segment);

// Fills zeroed rows of any format with values about as large as the field's.
void FillRandomCodes(const RandomField& field, const QuantizedRows& rows);

}  // namespace chorus
