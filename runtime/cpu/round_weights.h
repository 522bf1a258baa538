// The arithmetic of --quantize, which the host does for every device. It has no fused
// multiply-adds and no sums across lanes, so all instruction sets give the same codes.
#pragma once

#include "runtime/quantized_rows.h"

namespace chorus::cpu {

inline constexpr int kRoundedGroup = 32;

// One row, as Quantize in models/quantize/quantizer.h has it.
void RoundWeights(const Tensor& row, const QuantizedRows& target);

}  // namespace chorus::cpu
