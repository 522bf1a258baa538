#include "models/quantize/quantizer.h"

#include "runtime/cpu/round_weights.h"

namespace chorus {

WeightFormat QuantizedFormat(CodeType code, int64_t columns) {
  if (code != CodeType::kInt4) return {.code = code};
  return {.code = code,
          .scale = ScaleType::kInt8,
          .has_zeros = true,
          .groups = static_cast<int32_t>(CeilDiv(columns, cpu::kRoundedGroup)),
          .group_size = cpu::kRoundedGroup};
}

void Quantize(const Tensor& values, const QuantizedRows& target) {
  for (int64_t row = 0; row < values.rows; ++row)
    cpu::RoundWeights(values.Rows({row, row + 1}), target.Rows({row, row + 1}));
}

}  // namespace chorus
