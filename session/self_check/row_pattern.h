// Fills and checks tensors of a whole step's size quickly, with rows that repeat.
#pragma once

#include "absl/functional/function_ref.h"
#include "runtime/backend.h"

namespace chorus::doctor {

// A prime, so that rows shifted by a round number of positions are still detected.
inline constexpr int64_t kPatternRows = 61;

// The value at `column` of every row with row % kPatternRows == `phase`. It must be exact in the
// tensor's dtype.
using RowPattern = absl::FunctionRef<float(int64_t phase, int64_t column)>;

void WritePattern(Backend& backend, const Tensor& tensor, RowPattern pattern);

// Waits for the queued work. Gives a kDataLoss unless `rows` of the tensor follow the pattern.
absl::Status ExpectPattern(Backend& backend, const Tensor& tensor, Range rows, RowPattern pattern);

}  // namespace chorus::doctor
