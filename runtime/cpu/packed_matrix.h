// The CPU's layout for weight matrices: panels of 32 rows, stored column by column.
//
// A kernel reads a panel as one stream and keeps one output in each lane, so every output is summed
// over the inputs in order, whatever the vector width or the number of tokens. Each column of a
// panel has a low and a high half of 16 rows. In a gated matrix these are the gate and up rows of
// the same 16 outputs. In bf16 the halves interleave, so that a shift and a mask widen both.
// For bf16 products, a value is instead a pair of inputs, and bf16_products.h has the order.
// The parts of a matrix follow each other, each with panels of its own.
#pragma once

#include <cstdint>
#include <type_traits>

#include "runtime/cpu/bf16_products.h"
#include "runtime/cpu/element.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/ops.h"

namespace chorus::cpu {

inline constexpr int kPanelRows = 32;
inline constexpr int kHalfPanel = kPanelRows / 2;

// Of one part.
inline int64_t PanelCount(const MatrixShape& shape) {
  return CeilDiv(shape.outputs(), shape.gated ? kHalfPanel : kPanelRows);
}

// How many columns of T a panel has.
template <typename T>
int64_t PanelDepth(const MatrixShape& shape) {
  return kIsPair<T> ? RoundUp(shape.columns, kGroupInputs) / 2 : shape.columns;
}

inline size_t PackedBytes(const MatrixShape& shape) {
  const int64_t columns = RoundUp(shape.columns, shape.dtype == DType::kBF16 ? kGroupInputs : 1);
  return shape.parts * PanelCount(shape) * columns * kPanelRows * SizeOf(shape.dtype);
}

// Calls `function` with a value of the type that the matrix's panels hold.
template <typename Function>
void WithPanelType(DType dtype, Bf16Products products, Function function) {
  if (products == Bf16Products::kOff || dtype != DType::kBF16) {
    return WithElementType(dtype, function);
  }
  if (products == Bf16Products::kByAmx) return function(AmxPair{});
  if (products == Bf16Products::kByDotOfPairs) return function(DotPair{});
  function(BF16Pair{});
}

template <typename T>
T* PackedPanel(const Matrix& matrix, int64_t part, int64_t panel) {
  return matrix.memory.as<T>().data() +
         (part * PanelCount(matrix) + panel) * PanelDepth<T>(matrix) * kPanelRows;
}

struct PlaceInPanels {
  int64_t panel;
  int half;
  int lane;

  int slot() const { return half * kHalfPanel + lane; }
};

inline PlaceInPanels PlaceOfRow(const MatrixShape& shape, int64_t row) {
  const int64_t output = row % shape.outputs();
  return {output / (shape.gated ? kHalfPanel : kPanelRows),
          static_cast<int>(shape.gated ? row / shape.outputs() : row / kHalfPanel % 2),
          static_cast<int>(output % kHalfPanel)};
}

// The start of `row` in `part`, for ValueOfRow.
template <typename T>
T* PackedRow(const Matrix& matrix, int64_t row, int64_t part = 0) {
  const PlaceInPanels place = PlaceOfRow(matrix, row);
  return PackedPanel<T>(matrix, part, place.panel) +
         (std::is_same_v<T, BF16> ? 2 * place.lane + place.half : place.slot());
}

template <typename T>
auto& ValueOfRow(T* row, int64_t column) {
  if constexpr (std::is_same_v<T, AmxPair>) {
    const int64_t pair = column / kGroupInputs * kGroupPairs + ((column % kRunInputs) ^ 1);
    return row[pair * kPanelRows].values[column / kRunInputs % 2];
  } else if constexpr (kIsPair<T>) {
    return row[column / 2 * kPanelRows].values[column % 2];
  } else {
    return row[column * kPanelRows];
  }
}

void PackRows(const Tensor& rows, int64_t first_row, Matrix& matrix, Bf16Products products,
              ThreadPool& pool);

}  // namespace chorus::cpu
