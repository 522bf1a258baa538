// Converts between fp32 and the formats in device memory, with NVIDIA's own rounding.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/dtype.h"

namespace chorus::emulator {

// Reads `to.size()` values that lie `stride` elements apart.
void LoadValues(const std::byte* from, DType dtype, size_t stride, std::span<float> to);

// The same for E4M3.
void LoadFp8Values(const std::byte* from, size_t stride, std::span<float> to);

void StoreValues(std::span<const float> from, DType dtype, std::byte* to);

// Gives each value the precision that it would have if it were stored as `dtype`.
void RoundValues(std::span<float> values, DType dtype);

}  // namespace chorus::emulator
