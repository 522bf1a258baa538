// Declares a weight once: where it is stored, its shape, and which part this rank holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "parallel/range.h"

namespace chorus {

// Consecutive rows of a weight, such as the keys of a fused query-key-value projection.
struct Segment {
  std::string tensor;  // segments that name the same tensor are stacked in it, in order
  int64_t rows = 0;    // in the whole model
  Range share;         // this rank's rows
};

// A matrix of [outputs, inputs], or with no columns a vector. The segments' shares are stacked.
struct WeightSpec {
  std::vector<Segment> segments;
  int64_t columns = 0;
  Range column_share = {0, columns};
  bool transposed = false;     // stored as [inputs, outputs]
  bool gated = false;          // as in MatrixShape
  bool may_be_padded = false;  // further stored rows are ignored

  int64_t local_rows() const {
    int64_t count = 0;
    for (const Segment& segment : segments) count += segment.share.size();
    return count;
  }
  int64_t local_values() const { return local_rows() * (columns == 0 ? 1 : column_share.size()); }
};

}  // namespace chorus
