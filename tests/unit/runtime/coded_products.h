// Random quantised weights on a GPU, and the scalar twin of their products.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/check/random_codes.h"
#include "tests/unit/runtime/op_fixture.h"
#include "tests/unit/runtime/small_float_twins.h"

namespace chorus::check {

inline constexpr WeightFormat kFp8ByRows{.code = CodeType::kFp8, .quantized_inputs = true};
inline constexpr WeightFormat kFp8ByBlocks{
    .code = CodeType::kFp8, .quantized_inputs = true, .group_size = 128};
inline constexpr WeightFormat kInt4WithZeros{
    .code = CodeType::kInt4, .scale = ScaleType::kF16, .has_zeros = true, .group_size = 32};

// A random quantised matrix on a back end, and its values before they are rounded to 16 bits.
struct CodedWeight {
  CodedWeight(Backend& backend, MatrixShape shape) {
    shape.format = WithGroups(shape.format, shape.columns);
    matrix = backend.AllocateMatrix(shape).value();
    std::vector<uint64_t> seeds(shape.rows);
    for (int64_t part = 0; part < shape.parts; ++part) {
      std::iota(seeds.begin(), seeds.end(), part * shape.rows);
      const RandomCodes codes(shape.format, shape.columns, seeds,
                              4 / std::sqrt(static_cast<float>(shape.columns)));
      backend.WriteQuantizedRows(codes.rows(), part * shape.rows, matrix);
      for (int64_t i = 0; i < shape.rows * shape.columns; ++i)
        values.push_back(codes.rows().Value(i / shape.columns, i % shape.columns));
    }
  }

  // One token's outputs, with SiLU if there is a gate. A sum may be rounded twice before that, and
  // is off by `sum_error` for each unit of its terms' magnitudes.
  void AddOutputs(std::span<const float> input, int64_t part, double sum_error,
                  Expected& expected) const {
    const double rounding = 2 * RoundingError(matrix.dtype);
    const auto sum_of = [&](int64_t row) {
      double sum = 0;
      double magnitude = 0;
      for (int64_t i = 0; i < matrix.columns; ++i) {
        const double term =
            double{input[i]} * values[(part * matrix.rows + row) * matrix.columns + i];
        sum += term;
        magnitude += std::abs(term);
      }
      return std::pair(sum, rounding * std::abs(sum) + sum_error * magnitude);
    };
    for (int64_t row = 0; row < matrix.outputs(); ++row) {
      const auto [sum, error] = sum_of(row);
      if (!matrix.gated) {
        expected.Add(sum, error);
        continue;
      }
      const auto [up, up_error] = sum_of(matrix.outputs() + row);
      const double gate = sum * Sigmoid(sum);
      constexpr double kSteepestSilu = 1.1;
      expected.Add(gate * up, kSteepestSilu * error * (std::abs(up) + up_error) +
                                  std::abs(gate) * (up_error + rounding * std::abs(up)));
    }
  }

  Matrix matrix;
  Values values;
};

// Hopper's FP8 tensor cores keep about 14 bits of a running sum.
inline constexpr double kFp8SumError = 0x1p-11;

inline Values RoundedToFp8(std::span<const float> row) {
  float largest = 0;
  for (const float value : row) largest = std::max(largest, std::abs(value));
  const float scale = largest / 448;
  Values rounded;
  for (const float value : row) rounded.push_back(scale * NearestE4m3(value * (1 / scale)));
  return rounded;
}

class CodedProductTest : public OpTest {
 protected:
  DType dtype() const { return GetParam().dtype; }

  // Each row has its own size. Its largest value is 7 times a power of two, so that its FP8 scale
  // is exact however a kernel divides.
  Values RandomInputs(int64_t tokens, int64_t columns) {
    Values values = RandomValues(tokens * columns, dtype(), random_);
    for (int64_t token = 0; token < tokens; ++token) {
      values[token * columns + token % columns] = 7;
      for (float& value : std::span(values).subspan(token * columns, columns))
        value = RoundedTo(dtype(), std::ldexp(value, -static_cast<int>(token % 3)));
    }
    return values;
  }

  void ReserveRoom(int64_t tokens, int64_t size, int64_t quantized_values) {
    ASSERT_OK(backend().Reserve({.tokens = tokens,
                                 .linear_inputs = size,
                                 .linear_outputs = size,
                                 .quantized_values = quantized_values,
                                 .quantized_inputs = true}));
  }

  LinearOp NewProduct(Workbench& bench, const Tensor& input, const Matrix& weight) const {
    return {
        .input = input,
        .weight = &weight,
        .activation = weight.gated ? Activation::kSilu : Activation::kNone,
        .output = bench.NewTensor(input.rows, weight.outputs(), dtype(), Layout::kPadded).value()};
  }

  Values RunProduct(Workbench& bench, const LinearOp& op) {
    backend().Linear(op);
    EXPECT_OK(bench.CheckGaps());
    return bench.Read(op.output).value();
  }

  // Compares `kernel` with a twin that has the same rounded inputs. As in a model, a gated product
  // reads its token's row, and a plain one its route's.
  void CheckFp8Experts(cuda::Kernel kernel, const WeightFormat& format, bool gated, Layout layout,
                       int reserved_routes = kRoutes) {
    constexpr int kColumns = 144;
    // The second expert has no route, and the third over a tile's. The last ten go to other ranks.
    const std::vector<int32_t> offsets = {0, 3, 3, 140, 150};
    std::vector<int32_t> order(kRoutes);
    for (int sorted = 0; sorted < kRoutes; ++sorted) order[sorted] = sorted * 7 % kRoutes;
    const CodedWeight weight(backend(), {32, kColumns, dtype(), gated, /*parts=*/4, format});
    Workbench bench(backend());
    const auto put = [&](const std::vector<int32_t>& items) {
      const std::span<int32_t> array = bench.NewArray<int32_t>(std::ssize(items)).value();
      backend().Upload(std::as_bytes(std::span(items)), std::as_writable_bytes(array).data());
      return array;
    };
    const int routes_per_input = gated ? 2 : 1;
    const Values input = RandomInputs(kRoutes / routes_per_input, kColumns);
    const int64_t outputs = weight.matrix.outputs();
    const ExpertLinearOp op{
        .input = bench.Put(input, kRoutes / routes_per_input, layout).value(),
        .routes_per_input = routes_per_input,
        .weight = &weight.matrix,
        .sorted = {put(offsets), put(order)},
        .activation = gated ? Activation::kSilu : Activation::kNone,
        .output = bench.Put(Values(kRoutes * outputs, 0), kRoutes, Layout::kPadded).value()};
    Choose(cuda::ShapeOf(op), kernel);
    ASSERT_OK(backend().Reserve({.routes = reserved_routes,
                                 .expert_inputs = kColumns,
                                 .expert_outputs = 32,
                                 .quantized_inputs = true}));
    const int earlier_uses = UsesOf(kernel);
    backend().ExpertLinear(op);

    Expected expected;
    for (int64_t route = 0; route < kRoutes; ++route) {
      const int64_t sorted = std::ranges::find(order, route) - order.begin();
      if (sorted >= offsets.back()) {
        for (int64_t i = 0; i < outputs; ++i) expected.Add(0);
        continue;
      }
      const auto row = std::span(input).subspan(route / routes_per_input * kColumns, kColumns);
      weight.AddOutputs(RoundedToFp8(row),
                        std::ranges::upper_bound(offsets, sorted) - offsets.begin() - 1,
                        kFp8SumError, expected);
    }
    ExpectNear(bench.Read(op.output).value(), expected, 1e-4);
    EXPECT_OK(bench.CheckGaps());
    EXPECT_EQ(UsesOf(kernel), earlier_uses + 1);
  }

 private:
  static constexpr int kRoutes = 160;

  std::mt19937 random_{1};
};

}  // namespace chorus::check
