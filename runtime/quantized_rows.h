// The plain layout of a quantised matrix, in which loaders hand it over and a GPU keeps it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/ops.h"
#include "runtime/small_floats.h"

namespace chorus {

// A view of some rows of one part. Codes, scales and zeros each lie in a plane of their own, row
// after row, and the planes go on through all parts of a matrix.
struct QuantizedRows {
  static constexpr int64_t kAlignment = 16;  // bytes: of each plane, and of each row of codes

  WeightFormat format;
  int64_t rows = 0;
  int64_t columns = 0;
  // [rows, code_pitch()]. Of two 4-bit codes, the first is in the low half. Padding is zero bytes.
  uint8_t* codes = nullptr;
  float* row_scales = nullptr;        // [rows]
  std::byte* group_scales = nullptr;  // [rows, groups]
  uint8_t* zeros = nullptr;           // [rows, groups], if the format has them
  uint16_t* group_map = nullptr;      // [columns], if the format is mapped; each part has its own

  constexpr int64_t code_pitch() const {
    return RoundUp(CeilDiv(columns * BitsOf(format.code), 8), kAlignment);
  }
  constexpr int64_t scale_pitch() const { return int64_t{format.groups} * SizeOf(format.scale); }
  constexpr int64_t zero_pitch() const { return format.has_zeros ? format.groups : 0; }
  constexpr int64_t map_pitch() const { return format.is_mapped() ? columns : 0; }

  constexpr QuantizedRows Rows(Range range) const {
    QuantizedRows some = *this;
    some.rows = range.size();
    some.codes += range.begin * code_pitch();
    some.row_scales += range.begin;
    some.group_scales += range.begin * scale_pitch();
    some.zeros += range.begin * zero_pitch();
    return some;
  }
  // Of a view of a matrix's first part.
  constexpr QuantizedRows Part(int64_t part) const {
    QuantizedRows other = Rows(Range{part, part + 1} * rows);
    other.group_map += part * map_pitch();
    return other;
  }

  constexpr uint8_t Code(int64_t row, int64_t column) const {
    const uint8_t* start = codes + row * code_pitch();
    return BitsOf(format.code) == 8 ? start[column] : start[column / 2] >> (column % 2 * 4) & 0xF;
  }
  constexpr void SetCode(int64_t row, int64_t column, uint8_t code) const {
    const bool whole = BitsOf(format.code) == 8;
    uint8_t& byte = codes[row * code_pitch() + (whole ? column : column / 2)];
    byte = whole ? code : column % 2 == 0 ? (byte & 0xF0) | code : (byte & 0xF) | code << 4;
  }
  // The format has groups.
  constexpr int64_t GroupOf(int64_t column) const {
    return format.is_mapped() ? group_map[column] : column / format.group_size;
  }

  // Not yet rounded to the matrix's dtype.
  constexpr float Value(int64_t row, int64_t column) const {
    float scale = row_scales[row];
    int zero = format.usual_zero();
    if (format.groups > 0) {
      const int64_t group = row * format.groups + GroupOf(column);
      scale *= ScaleValue(format.scale, group_scales, group);
      if (format.has_zeros) zero = zeros[group];
    }
    return CodeValue(format.code, Code(row, column), zero) * scale;
  }
};

// Where each plane of a matrix starts in its memory. The codes come first.
struct QuantizedPlanes {
  constexpr explicit QuantizedPlanes(const MatrixShape& shape)
      : first_part{shape.format, shape.rows, shape.columns} {
    const int64_t rows = shape.parts * shape.rows;
    const auto take = [&](int64_t size) {
      const int64_t start = bytes;
      bytes += RoundUp(size, QuantizedRows::kAlignment);
      return start;
    };
    take(rows * first_part.code_pitch());
    row_scales = take(rows * int64_t{sizeof(float)});
    group_scales = take(rows * first_part.scale_pitch());
    zeros = take(rows * first_part.zero_pitch());
    group_maps = take(shape.parts * first_part.map_pitch() * int64_t{sizeof(uint16_t)});
  }

  // The first part of the matrix that lies in `memory`.
  QuantizedRows In(std::byte* memory) const {
    QuantizedRows view = first_part;
    view.codes = reinterpret_cast<uint8_t*>(memory);
    view.row_scales = reinterpret_cast<float*>(memory + row_scales);
    view.group_scales = memory + group_scales;
    view.zeros = reinterpret_cast<uint8_t*>(memory + zeros);
    view.group_map = reinterpret_cast<uint16_t*>(memory + group_maps);
    return view;
  }

  QuantizedRows first_part;  // without its addresses
  int64_t bytes = 0;
  int64_t row_scales = 0;
  int64_t group_scales = 0;
  int64_t zeros = 0;
  int64_t group_maps = 0;
};

// Calls copy(bytes, to) for each plane. The views have one format and size.
template <typename Copy>
void CopyPlanes(const QuantizedRows& from, const QuantizedRows& to, Copy copy) {
  const auto plane = [&](const auto* source, auto* target, int64_t count) {
    if (count == 0) return;
    copy(std::as_bytes(std::span(source, count)), reinterpret_cast<std::byte*>(target));
  };
  plane(from.codes, to.codes, from.rows * from.code_pitch());
  plane(from.row_scales, to.row_scales, from.rows);
  plane(from.group_scales, to.group_scales, from.rows * from.scale_pitch());
  plane(from.zeros, to.zeros, from.rows * from.zero_pitch());
  plane(from.group_map, to.group_map, from.map_pitch());
}

}  // namespace chorus
