// Rounds a matrix's values to 8 or 4 bits. It needs no calibration data, and takes each row by
// itself, so the result is the same however the matrix is split.
#pragma once

#include <vector>

#include "runtime/quantized_rows.h"

namespace chorus {

// Rows in the plain layout, in host memory of their own.
class HostRows {
 public:
  // Zeroed. The view lasts until the next call.
  QuantizedRows Make(const WeightFormat& format, int64_t rows, int64_t columns) {
    const QuantizedPlanes planes({.rows = rows, .columns = columns, .format = format});
    bytes_.assign(planes.bytes, std::byte{0});
    return planes.In(bytes_.data());
  }

 private:
  std::vector<std::byte> bytes_;
};

// What `--quantize code` makes of a projection. int8 and fp8 have a scale for each row. int4 is
// asymmetric: it has groups of 32, each with a zero and a byte of scale, and a power of two for
// each row. Every whole scale is positive, and exact in bf16.
WeightFormat QuantizedFormat(CodeType code, int64_t columns);

// `values` are whole rows in host memory, of any dtype. `target` is zeroed, and has their size and
// a QuantizedFormat. A row with a value that isn't finite gets a scale of NaN.
void Quantize(const Tensor& values, const QuantizedRows& target);

}  // namespace chorus
