// Random values that depend only on their place, so that any device can make any part of a tensor.
#pragma once

#include <cstdint>

#include "runtime/sampling.h"

namespace chorus {

// Uniform between center - spread and center + spread.
struct RandomField {
  uint64_t key = 0;
  float spread = 1;
  float center = 0;
  // The number of the value at [row, column] is first + row * row_step + column * column_step.
  int64_t first = 0;
  int64_t row_step = int64_t{1} << 32;
  int64_t column_step = 1;

  constexpr float At(int64_t row, int64_t column) const {
    const uint64_t bits = MixKey(key, first + row * row_step + column * column_step);
    return center + spread * (static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-23F - 1);
  }

  // The part that starts at [row, column].
  constexpr RandomField From(int64_t row, int64_t column = 0) const {
    RandomField part = *this;
    part.first += row * row_step + column * column_step;
    return part;
  }
};

}  // namespace chorus
