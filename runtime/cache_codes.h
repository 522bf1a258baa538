// How an 8-bit KV cache holds its numbers, on any device.
//
// Each head of each slot has two vectors, each with an fp32 scale of its own: the key and the
// value. In a latent, they are the rotated end and all that comes before it. A scale follows from
// its vector alone, so the cache needs no calibration and is the same on every layout.
#pragma once

#include <bit>
#include <cstdint>

#include "runtime/small_floats.h"

namespace chorus {

inline constexpr int kCacheScales = 2;

// `largest` is the vector's largest magnitude. If that isn't finite, no widened value is.
constexpr float CacheScale(CodeType code, float largest) {
  constexpr float kLeast = 1e-30F;  // so that the reciprocal is finite
  return (largest < kLeast ? kLeast : largest) / (code == CodeType::kFp8 ? kLargestFp8 : 127);
}

// Integers are in two's complement here, so that zeroed memory holds zeros in both types.
constexpr uint8_t ToCacheCode(CodeType code, float value, float reciprocal_of_scale) {
  const float scaled = value * reciprocal_of_scale;
  if (code == CodeType::kFp8) return ToFp8(scaled);
  // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits.
  return static_cast<uint8_t>(std::bit_cast<uint32_t>(scaled + 0x1.8p23F));
}

// Not yet rounded to the cache's dtype.
constexpr float CacheValue(CodeType code, uint8_t stored, float scale) {
  if (code == CodeType::kFp8) return Fp8Value(stored) * scale;
  return static_cast<float>(static_cast<int8_t>(stored)) * scale;
}

}  // namespace chorus
