#include "tests/emulator/libraries/matrix_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "tests/emulator/libraries/values.h"

// Every clone does the same operations in the same order, and so gives the same bits.
#ifdef __x86_64__
#define CHORUS_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define CHORUS_ALSO_FOR_AVX2
#endif

namespace chorus::emulator {
namespace {

constexpr size_t kLanes = 8;
constexpr size_t kPanelRows = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using PanelSums = std::array<float, kPanelRows>;

// Sums `count` products, a multiple of kLanes, for each of a panel's rows.
CHORUS_ALSO_FOR_AVX2 PanelSums Dot(const float* panel, size_t stride, const float* column,
                                   size_t count) {
  Lanes sums[kPanelRows] = {};
  for (size_t i = 0; i < count; i += kLanes) {
    Lanes left, right;
    std::memcpy(&right, column + i, sizeof(right));
    for (size_t row = 0; row < kPanelRows; ++row) {
      std::memcpy(&left, panel + row * stride + i, sizeof(left));
      sums[row] += left * right;
    }
  }
  PanelSums totals;
  float* total = totals.data();
  for (const Lanes& sum : sums) {
    *total++ = ((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7]));
  }
  return totals;
}

void LoadLine(const StoredMatrix& matrix, size_t offset, size_t stride, std::span<float> to) {
  if (matrix.fp8) return LoadFp8Values(matrix.data + offset, stride, to);
  LoadValues(matrix.data + offset, matrix.dtype, stride, to);
}

void LoadRow(const StoredMatrix& matrix, size_t row, float* to) {
  LoadLine(matrix, matrix.Offset(row, 0), matrix.leading, {to, matrix.columns});
}

void LoadColumn(const StoredMatrix& matrix, size_t column, float* to) {
  LoadLine(matrix, matrix.Offset(0, column), 1, {to, matrix.rows});
}

void ApplyScales(const BlockScales& scales, size_t outer, std::span<float> values) {
  if (scales.data == nullptr) return;
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales.data[scales.Index(outer, i)];
}

// Returns op(A) op(B), column by column with `height` values to each.
std::vector<float> Sums(const MatrixProduct& product, size_t height) {
  const size_t m = product.d.rows;
  const size_t n = product.d.columns;
  const size_t k = product.transpose_a ? product.a.rows : product.a.columns;
  const size_t depth = (k + kLanes - 1) / kLanes * kLanes;
  const size_t split_depth = (depth / kLanes + product.splits - 1) / product.splits * kLanes;

  std::vector<float> columns(n * depth);
  for (size_t j = 0; j < n; ++j) {
    (product.transpose_b ? LoadRow : LoadColumn)(product.b, j, &columns[j * depth]);
    ApplyScales(product.b_scales, j, {&columns[j * depth], k});
  }
  std::vector<float> sums(n * height);
  std::vector<float> panel(kPanelRows * depth);
  for (size_t top = 0; top < m; top += kPanelRows) {
    for (size_t i = top; i < std::min(m, top + kPanelRows); ++i) {
      (product.transpose_a ? LoadColumn : LoadRow)(product.a, i, &panel[(i - top) * depth]);
      ApplyScales(product.a_scales, i, {&panel[(i - top) * depth], k});
    }
    for (size_t j = 0; j < n; ++j) {
      for (size_t start = 0; start < depth; start += split_depth) {
        PanelSums part = Dot(&panel[start], depth, &columns[j * depth + start],
                             std::min(split_depth, depth - start));
        if (product.partial != DType::kF32) RoundValues(part, product.partial);
        for (size_t row = 0; row < kPanelRows; ++row) sums[j * height + top + row] += part[row];
      }
    }
  }
  return sums;
}

}  // namespace

void Multiply(const MatrixProduct& product) {
  const StoredMatrix& d = product.d;
  const size_t height = (d.rows + kPanelRows - 1) / kPanelRows * kPanelRows;
  std::vector<float> sums = Sums(product, height);

  std::vector<float> bias(d.rows);
  std::vector<float> c(d.rows);
  if (product.bias) LoadValues(product.bias, d.dtype, 1, bias);
  for (size_t j = 0; j < d.columns; ++j) {
    if (product.beta != 0) LoadColumn(product.c, j, c.data());
    const std::span<float> column(&sums[j * height], d.rows);
    for (size_t i = 0; i < d.rows; ++i) {
      column[i] = product.alpha * column[i] + product.beta * c[i] + bias[i];
    }
    StoreValues(column, d.dtype, const_cast<std::byte*>(d.data) + d.Offset(0, j));
  }
}

}  // namespace chorus::emulator
