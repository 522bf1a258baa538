// The small floats' values by their definitions, for tests that must not use the product's code.
#pragma once

#include <cmath>

#include "runtime/dtype.h"

namespace chorus::check {

inline float MinifloatValue(unsigned code, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const auto exponent = static_cast<int>(code >> fraction_bits & ((1U << exponent_bits) - 1));
  const float fraction =
      std::ldexp(static_cast<float>(code & ((1U << fraction_bits) - 1)), -fraction_bits);
  const float magnitude =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return (code >> (exponent_bits + fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

// Ties go to the even code.
inline float NearestE4m3(float value) {
  float nearest = 0;
  for (unsigned code = 1; code < 0x7F; ++code) {
    const float candidate = std::copysign(MinifloatValue(code, 4, 3), value);
    const double nearer = std::abs(double{nearest} - value) - std::abs(double{candidate} - value);
    if (nearer > 0 || (nearer == 0 && code % 2 == 0)) nearest = candidate;
  }
  return nearest;
}

inline float RoundedTo(DType dtype, float value) {
  float narrow = 0;
  ConvertValues(&value, DType::kF32, &narrow, dtype, 1);
  ConvertValues(&narrow, dtype, &value, DType::kF32, 1);
  return value;
}

}  // namespace chorus::check
