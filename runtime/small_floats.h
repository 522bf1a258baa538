// The number formats of quantised weights and caches, one value at a time, on any device.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "runtime/weight_format.h"

namespace chorus {

inline constexpr float kLargestFp8 = 448;
inline constexpr float kLargestFp4 = 6;

// Of a float without a sign. Its lowest exponent holds subnormals, whose step is `least`.
constexpr float SmallFloatValue(uint32_t bits, int fraction_bits, float least) {
  const uint32_t exponent = bits >> fraction_bits;
  if (exponent == 0) return static_cast<float>(bits) * least;
  const uint32_t steps = bits - ((exponent - 1) << fraction_bits);
  return static_cast<float>(steps) * least * static_cast<float>(1U << (exponent - 1));
}

// E4M3 has a NaN and no infinity.
constexpr float Fp8Value(uint8_t code) {
  if ((code & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude = SmallFloatValue(code & 0x7F, 3, 0x1p-9F);
  return (code & 0x80) != 0 ? -magnitude : magnitude;
}

constexpr float Fp4Value(uint8_t code) {
  const float magnitude = SmallFloatValue(code & 7, 1, 0.5F);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

// The nearest E4M3, with ties to even. What is too large, or is a NaN, becomes the largest.
constexpr uint8_t ToFp8(float value) {
  const auto sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80;
  float magnitude = sign != 0 ? -value : value;
  magnitude = magnitude < kLargestFp8 ? magnitude : kLargestFp8;
  // An fp32 of 2^14 has the step of E4M3's subnormals, so adding it rounds to those.
  const uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xF;
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const uint32_t normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  return static_cast<uint8_t>(sign | (magnitude < 0x1p-6F ? subnormal : normal));
}

constexpr float HalfValue(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFF;
  const float magnitude = rest >= 0x7C00 ? std::bit_cast<float>(0x7F800000 | rest << 13)
                                         : SmallFloatValue(rest, 10, 0x1p-24F);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

constexpr float ScaleValue(ScaleType type, const std::byte* scales, int64_t index) {
  const auto byte = [&](int at) {
    return static_cast<uint32_t>(scales[index * SizeOf(type) + at]);
  };
  switch (type) {
    case ScaleType::kF32:
      return std::bit_cast<float>(byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24);
    case ScaleType::kBF16:
      return std::bit_cast<float>(byte(0) << 16 | byte(1) << 24);
    case ScaleType::kF16:
      return HalfValue(static_cast<uint16_t>(byte(0) | byte(1) << 8));
    case ScaleType::kE4M3:
      return Fp8Value(static_cast<uint8_t>(byte(0)));
    case ScaleType::kE8M0:  // the least of all, 2^-127, counts as 0, and its NaN as infinity
      return std::bit_cast<float>(byte(0) << 23);
    case ScaleType::kInt8:
      break;
  }
  return static_cast<int8_t>(byte(0));
}

// `zero` is for integers.
constexpr float CodeValue(CodeType type, uint8_t code, int zero) {
  if (type == CodeType::kFp8) return Fp8Value(code);
  return type == CodeType::kFp4 ? Fp4Value(code) : static_cast<float>(code - zero);
}

}  // namespace chorus
