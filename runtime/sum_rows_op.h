// The operation that packs tokens for other ranks, and collects what comes back.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/tensor.h"

namespace chorus {

inline constexpr int32_t kNoRow = -1;

// output[i] = the sum of input[row] over the i-th list of `rows`, in order and in fp32. A list may
// end early, with kNoRow. So lists of one row copy it, and an empty list gives zeros.
struct SumRowsOp {
  Tensor input;
  std::span<const int32_t> rows;  // [output rows, the length of a list]
  Tensor output;
};

}  // namespace chorus
