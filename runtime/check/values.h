// Numbers on the host: random operands, their rounding, and the comparison of results.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/dtype.h"

namespace chorus::check {

using Values = std::vector<float>;

// The largest relative error of rounding to `dtype`.
constexpr double RoundingError(DType dtype) {
  return dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0x1p-24;
}

// Normally distributed around zero, and exact in `dtype`.
Values RandomValues(int64_t count, DType dtype, std::mt19937& random, float deviation = 1);

void AppendRow(const Values& from, int64_t row, int64_t columns, Values& to);

// A row for each position: the cosines of `rope_dim` / 2 angles, and then their sines.
Values RopeTableFor(int positions, int rope_dim);

// Says where `actual` is further than tolerance * (1 + |expected|) from `expected`. With a
// tolerance of zero, the bits must be the same.
absl::Status Compare(std::span<const float> actual, std::span<const float> expected,
                     double tolerance);

}  // namespace chorus::check
