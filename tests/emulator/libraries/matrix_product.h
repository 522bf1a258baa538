// The arithmetic of the cuBLASLt stand-in: D = alpha op(A) op(B) + beta C + bias.
#pragma once

#include <cstddef>

#include "runtime/dtype.h"

namespace chorus::emulator {

// A column-major matrix, as it is stored.
struct StoredMatrix {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  size_t rows = 0;
  size_t columns = 0;
  size_t leading = 0;
  bool fp8 = false;  // It holds E4M3, whatever `dtype` says.

  size_t Offset(size_t row, size_t column) const {
    return (column * leading + row) * (fp8 ? 1 : SizeOf(dtype));
  }
  size_t bytes() const { return Offset(rows, columns - 1); }
};

// What the values of an FP8 operand are multiplied by. `outer` counts the rows of op(A) or the
// columns of op(B), and `inner` the terms of a sum.
struct BlockScales {
  const float* data = nullptr;  // Null for ones.
  size_t outer_block = 1;       // How many share a scale.
  size_t inner_block = 1;
  size_t outer_stride = 0;  // From one block's scale to the next's.
  size_t inner_stride = 0;

  size_t Index(size_t outer, size_t inner) const {
    return outer / outer_block * outer_stride + inner / inner_block * inner_stride;
  }
  size_t Bytes(size_t outers, size_t inners) const {
    return (Index(outers - 1, inners - 1) + 1) * sizeof(float);
  }
};

struct MatrixProduct {
  StoredMatrix a, b, c, d;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 0;                   // C is not read if this is zero.
  const std::byte* bias = nullptr;  // One value for each row of D, of D's type.
  size_t splits = 1;                // Each sum is made of this many partial sums,
  DType partial = DType::kF32;      // which are rounded to this type before they are added.
  BlockScales a_scales, b_scales;
};

void Multiply(const MatrixProduct& product);

}  // namespace chorus::emulator
