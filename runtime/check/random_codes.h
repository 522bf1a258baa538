// Random rows of a quantised matrix, in host memory.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/quantized_rows.h"

namespace chorus::check {

// `format` with as many groups as rows of `columns` need: regular ones, or if it has any groups and
// no size, that many mapped ones.
constexpr WeightFormat WithGroups(WeightFormat format, int64_t columns) {
  if (format.group_size > 0)
    format.groups = static_cast<int32_t>(CeilDiv(columns, format.group_size));
  return format;
}

// ", int4 in 3 groups", or nothing for a matrix that is not quantised.
std::string Mention(const WeightFormat& format);

class RandomCodes {
 public:
  // There is a row for each seed, which alone decides it. No value is much above `spread`.
  RandomCodes(const WeightFormat& format, int64_t columns, std::span<const uint64_t> seeds,
              float spread);
  RandomCodes(const RandomCodes&) = delete;

  const QuantizedRows& rows() const { return rows_; }

 private:
  std::vector<std::byte> bytes_;
  QuantizedRows rows_;
};

}  // namespace chorus::check
