#include "models/checkpoint/random_weights.h"

#include <algorithm>

#include "runtime/quantized_rows.h"

namespace chorus {
namespace {

// The bytes of a scale of 1, lowest first.
constexpr uint32_t UnitScale(ScaleType type) {
  constexpr uint32_t kBits[] = {0x3F800000, 0x3F80, 0x3C00, 0x38, 127, 1};
  return kBits[static_cast<int>(type)];
}

}  // namespace

RandomField RandomShareOf(const WeightSpec& spec, const Segment& segment) {
  // A standard deviation of 0.018, near the 0.02 that models start their training with.
  constexpr float kSpread = 0x1p-5F;
  const bool is_norm = spec.columns == 0 && segment.tensor.ends_with(".weight");
  RandomField whole{.spread = kSpread,
                    .center = is_norm ? 1.0F : 0.0F,
                    .row_step = spec.transposed ? 1 : std::max<int64_t>(spec.columns, 1),
                    .column_step = spec.transposed ? segment.rows : 1};
  for (const unsigned char byte : segment.tensor) whole.key = MixKey(whole.key, byte);
  return whole.From(segment.share.begin, spec.column_share.begin);
}

void FillRandomCodes(const RandomField& field, const QuantizedRows& rows) {
  const WeightFormat& format = rows.format;
  const int zero = format.usual_zero();
  const float largest = format.is_integer()             ? static_cast<float>(zero - 1)
                        : format.code == CodeType::kFp8 ? kLargestFp8
                                                        : kLargestFp4;
  std::fill_n(rows.row_scales, rows.rows, field.spread / largest);
  std::fill_n(rows.zeros, rows.rows * rows.zero_pitch(), zero);
  for (int64_t i = 0; i < rows.rows * rows.scale_pitch(); ++i)
    rows.group_scales[i] =
        static_cast<std::byte>(UnitScale(format.scale) >> (i % SizeOf(format.scale) * 8));
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t column = 0; column < rows.columns; ++column) {
      const float unit = field.At(row, column) / field.spread;
      // Any four bits are an FP4, so those of an integer will do.
      const int code = format.code == CodeType::kFp8
                           ? ToFp8(unit * kLargestFp8)
                           : zero + static_cast<int>(unit * static_cast<float>(zero - 1));
      rows.SetCode(row, column, static_cast<uint8_t>(code));
    }
  }
}

}  // namespace chorus
