// A quantised weight as the products take it.
#pragma once

#include <algorithm>

#include "runtime/cuda/kernels/codes.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

struct Codes {
  explicit Codes(const Matrix& weight)
      : rows(CodesOf(weight)),
        whole_units(weight.format.is_mapped() ? 0 : static_cast<int>(weight.columns / kGroupUnit)),
        scale_bytes(SizeOf(weight.format.scale)),
        group_reciprocal(static_cast<uint32_t>(
            CeilDiv(int64_t{kGroupUnit} << 31, std::max(weight.format.group_size, kGroupUnit)))) {}

  // A multiplication in place of a division.
  __device__ __forceinline__ int GroupOf(int unit) const {
    return static_cast<int>(uint64_t{group_reciprocal} * static_cast<uint32_t>(unit) >> 31);
  }

  QuantizedRows rows;
  int whole_units;  // how many of a row's units have all their columns, and one scale
  int scale_bytes;
  uint32_t group_reciprocal;
};

}  // namespace chorus::cuda
