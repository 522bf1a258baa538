// What only a GPU does with quantised weights: its larger tiles, and the libraries' products.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/check/random_codes.h"
#include "tests/unit/runtime/op_fixture.h"
#include "tests/unit/runtime/small_float_twins.h"

namespace chorus::check {
namespace {

using cuda::Kernel;

constexpr WeightFormat kFp8ByRows{.code = CodeType::kFp8, .quantized_inputs = true};
constexpr WeightFormat kFp8ByBlocks{
    .code = CodeType::kFp8, .quantized_inputs = true, .group_size = 128};
constexpr WeightFormat kInt4WithZeros{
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
constexpr double kFp8SumError = 0x1p-11;

Values RoundedToFp8(std::span<const float> row) {
  float largest = 0;
  for (const float value : row) largest = std::max(largest, std::abs(value));
  const float scale = largest / 448;
  Values rounded;
  for (const float value : row) rounded.push_back(scale * NearestE4m3(value * (1 / scale)));
  return rounded;
}

class GpuQuantizedTest : public OpTest {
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

 private:
  std::mt19937 random_{1};
};
INSTANTIATE_TEST_SUITE_P(Cuda, GpuQuantizedTest, Targets(true, {DType::kBF16, DType::kF16}),
                         ::testing::PrintToStringParamName());

TEST_P(GpuQuantizedTest, EverySizeOfTileGivesTheBitsOfTheWidenedMatrix) {
  Use({.deterministic = true});
  // The rows are long enough for each ring of stages to go round.
  for (const auto& [tokens, rows, columns, format] :
       {std::tuple{2, 16, 1800, kInt4WithZeros},
        {3, 64 * multiprocessors(), 470, kFp8ByBlocks},
        {40, 64 * multiprocessors() - 6, 400, kInt4WithZeros},
        {130, 32 * multiprocessors(), 264, kFp8ByRows}}) {
    ReserveRoom(tokens, columns, 0);
    MatrixShape shape{rows, columns, dtype(), /*gated=*/tokens % 10 == 0, /*parts=*/1, format};
    const CodedWeight weight(backend(), shape);
    Workbench bench(backend());
    shape.format = {};
    const Matrix widened = bench.PutMatrix(weight.values, shape).value();
    const Tensor input = bench.Put(RandomInputs(tokens, columns), tokens).value();
    EXPECT_OK(Compare(RunProduct(bench, NewProduct(bench, input, weight.matrix)),
                      RunProduct(bench, NewProduct(bench, input, widened)), 0))
        << tokens << " tokens";
  }
}

// The rows are long enough for each warp to take several turns.
TEST_P(GpuQuantizedTest, AFewTokensMatchTheTwinOfTheWidenedMatrix) {
  Use({.portable = true});
  constexpr WeightFormat kFp4{.code = CodeType::kFp4, .scale = ScaleType::kE8M0, .group_size = 32};
  for (const auto& [tokens, rows, columns, format] :
       {std::tuple{1, 21, 4256, kInt4WithZeros},
        {8, 38, 2208, kFp8ByBlocks},
        {9, 20, 2208, kFp4},
        {16, 26, 1040, WeightFormat{.code = CodeType::kInt8}},
        {70, 150, 544, kInt4WithZeros},
        {3, 200 * multiprocessors() + 3, 48, kFp8ByRows}}) {
    ReserveRoom(tokens, columns, 0);
    CodedWeight weight(backend(), {rows, columns, dtype(), /*gated=*/tokens % 8 == 0, 1, format});
    for (float& value : weight.values) value = RoundedTo(dtype(), value);
    const Values inputs = RandomInputs(tokens, columns);
    Expected expected;
    for (int token = 0; token < tokens; ++token)
      weight.AddOutputs(std::span(inputs).subspan(size_t{1} * token * columns), 0, 0, expected);
    Workbench bench(backend());
    const LinearOp op = NewProduct(bench, bench.Put(inputs, tokens).value(), weight.matrix);
    ExpectNear(RunProduct(bench, op), expected, 1e-4);
  }
}

TEST_P(GpuQuantizedTest, WidensEveryFp8CodeAsItsDefinitionSays) {
  Use({.deterministic = true});
  constexpr int kCodes = 256;
  ReserveRoom(1, kCodes, 0);
  const MatrixShape shape{kCodes, kGroupUnit, dtype(), false, 1, {.code = CodeType::kFp8}};
  std::vector<std::byte> bytes(QuantizedPlanes(shape).bytes);
  const QuantizedRows rows = QuantizedPlanes(shape).In(bytes.data());
  for (int code = 0; code < kCodes; ++code) {
    rows.SetCode(code, code % kGroupUnit, code);
    rows.row_scales[code] = 1;
  }
  Matrix matrix = backend().AllocateMatrix(shape).value();
  backend().WriteQuantizedRows(rows, 0, matrix);
  Workbench bench(backend());
  const Tensor ones = bench.Put(Values(kGroupUnit, 1), 1).value();
  const Values sums = RunProduct(bench, NewProduct(bench, ones, matrix));
  for (int code = 0; code < kCodes; ++code) {
    if (code % 128 == 127) {
      EXPECT_TRUE(std::isnan(sums[code])) << code;
    } else {
      EXPECT_EQ(sums[code], MinifloatValue(code, 4, 3)) << code;
    }
  }
}

TEST_P(GpuQuantizedTest, ALargeBatchWidensTheMatrixInSlicesForCublasLt) {
  constexpr int kTokens = 129;
  constexpr int kColumns = 72;
  int uses = 0;
  for (const int room_rows : {300, 128}) {
    for (const WeightFormat& format : {kInt4WithZeros, {.code = CodeType::kInt8, .groups = 3}}) {
      ReserveRoom(kTokens, 300, int64_t{room_rows} * kColumns);
      CodedWeight weight(backend(), {300, kColumns, dtype(), format.has_zeros, 1, format});
      for (float& value : weight.values) value = RoundedTo(dtype(), value);
      Workbench bench(backend());
      const Values input = RandomInputs(kTokens, kColumns);
      Expected expected;
      for (int64_t token = 0; token < kTokens; ++token)
        weight.AddOutputs(std::span(input).subspan(token * kColumns), 0, 0, expected);
      const Tensor inputs = bench.Put(input, kTokens).value();
      ExpectNear(RunProduct(bench, NewProduct(bench, inputs, weight.matrix)), expected, 1e-4);
      EXPECT_EQ(UsesOf(Kernel::kFirstBlas), ++uses);
    }
  }
}

class Fp8ProductsTest : public GpuQuantizedTest {
 protected:
  void SetUp() override {
    SetUpForVendorKernels();
    if (IsSkipped()) return;
    const absl::Status status =
        cuda::CheckSource(cuda::KernelSource::kCublasLtFp8, cuda::FindGpus()->front());
    if (!status.ok()) GTEST_SKIP() << "needs FP8 products: " << status.message();
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, Fp8ProductsTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

TEST_P(Fp8ProductsTest, AreOfferedOnlyForFormatsAndModesThatHaveThem) {
  EXPECT_TRUE(backend().QuantizesInputs(kFp8ByRows));
  EXPECT_TRUE(backend().QuantizesInputs(WithGroups(kFp8ByBlocks, 256)));
  EXPECT_FALSE(backend().QuantizesInputs({.code = CodeType::kFp8, .groups = 2}));
  EXPECT_FALSE(backend().QuantizesInputs({.code = CodeType::kInt8}));
  Use({.deterministic = true});
  EXPECT_FALSE(backend().QuantizesInputs(kFp8ByRows));
}

TEST_P(Fp8ProductsTest, CublasLtMatchesATwinWithTheSameRoundedInputs) {
  constexpr int kColumns = 272;
  WeightFormat narrow_scales = kFp8ByBlocks;
  narrow_scales.scale = ScaleType::kBF16;
  int uses = 0;
  for (const auto& [tokens, gated, format] : {std::tuple{1, false, kFp8ByRows},
                                              {11, true, kFp8ByRows},
                                              {12, true, kFp8ByBlocks},
                                              {15, false, narrow_scales}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " tokens"));
    ReserveRoom(tokens, kColumns, int64_t{48} * kColumns);
    const CodedWeight weight(backend(), {48, kColumns, dtype(), gated, 1, format});
    Workbench bench(backend());
    const Values input = RandomInputs(tokens, kColumns);
    // With block scales, our own kernel takes the tokens beyond a multiple of 8.
    const int64_t in_fp8 = format.group_size > 0 ? tokens - tokens % 8 : tokens;
    Expected expected;
    for (int64_t token = 0; token < tokens; ++token) {
      const auto row = std::span(input).subspan(token * kColumns, kColumns);
      if (token < in_fp8) {
        weight.AddOutputs(RoundedToFp8(row), 0, kFp8SumError, expected);
      } else {
        weight.AddOutputs(row, 0, RoundingError(dtype()), expected);
      }
    }
    const Tensor inputs = bench.Put(input, tokens, Layout::kUnaligned).value();
    ExpectNear(RunProduct(bench, NewProduct(bench, inputs, weight.matrix)), expected, 1e-4);
    EXPECT_EQ(UsesOf(Kernel::kFirstFp8Blas), ++uses);
  }
}

TEST_P(Fp8ProductsTest, TheOpBeforeRoundsTheInputsAsTheSeparateKernelDoes) {
  constexpr int kTokens = 12;
  constexpr int kSize = 64;
  ReserveRoom(kTokens, 2 * kSize, int64_t{2} * kSize * kSize);
  const CodedWeight up(backend(), {2 * kSize, kSize, dtype(), /*gated=*/true, 1, kFp8ByRows});
  const CodedWeight down(backend(), {kSize, kSize, dtype(), /*gated=*/false, 1, kFp8ByRows});
  Workbench bench(backend());
  AddNormOp norm{.residual = bench.Put(RandomInputs(kTokens, kSize), kTokens).value(),
                 .norm = {.weight = bench.Put(RandomInputs(1, kSize), 1).value()},
                 .output = bench.NewTensor(kTokens, kSize, dtype()).value()};
  LinearOp first = NewProduct(bench, norm.output, up.matrix);
  const LinearOp second = NewProduct(bench, first.output, down.matrix);
  const auto run_mlp = [&] {
    backend().AddNorm(norm);
    backend().Linear(first);
    return RunProduct(bench, second);
  };
  const Values apart = run_mlp();
  norm.next_format = first.next_format = kFp8ByRows;
  EXPECT_OK(Compare(run_mlp(), apart, 0));

  // A copy that another op has made stale is not used.
  backend().AddNorm(norm);
  backend().Zero(norm.output.bytes());
  EXPECT_THAT(RunProduct(bench, first), ::testing::Each(0));
}

TEST_P(Fp8ProductsTest, AnInputThatIsNotFiniteSpoilsOnlyItsToken) {
  ReserveRoom(3, 32, 0);
  const CodedWeight weight(backend(), {8, 32, dtype(), false, 1, kFp8ByRows});
  Workbench bench(backend());
  Values input(int64_t{3} * 32, 0);
  input[5] = NAN;
  input[32 + 31] = INFINITY;
  const Values sums =
      RunProduct(bench, NewProduct(bench, bench.Put(input, 3).value(), weight.matrix));
  for (size_t i = 0; i < sums.size(); ++i) EXPECT_EQ(std::isfinite(sums[i]), i >= 16) << i;
  EXPECT_EQ(UsesOf(Kernel::kFirstFp8Blas), 1);
}

TEST_P(Fp8ProductsTest, CutlassMatchesATwinWithTheSameRoundedInputs) {
  constexpr int kColumns = 144;
  constexpr int kRoutes = 160;
  // The second expert has no route, and the third over a tile's. The last ten go to other ranks.
  const std::vector<int32_t> offsets = {0, 3, 3, 140, 150};
  std::vector<int32_t> order(kRoutes);
  for (int sorted = 0; sorted < kRoutes; ++sorted) order[sorted] = sorted * 7 % kRoutes;
  int uses = 0;
  for (const auto& [gated, format, reserved_routes] : {std::tuple{true, kFp8ByRows, kRoutes},
                                                       {false, kFp8ByBlocks, kRoutes},
                                                       {true, kFp8ByBlocks, 40}}) {
    const CodedWeight weight(backend(), {32, kColumns, dtype(), gated, /*parts=*/4, format});
    Workbench bench(backend());
    const auto put = [&](const std::vector<int32_t>& items) {
      const std::span<int32_t> array = bench.NewArray<int32_t>(std::ssize(items)).value();
      backend().Upload(std::as_bytes(std::span(items)), std::as_writable_bytes(array).data());
      return array;
    };
    const Values input = RandomInputs(kRoutes / 2, kColumns);
    const int64_t outputs = weight.matrix.outputs();
    const ExpertLinearOp op{
        .input = bench.Put(input, kRoutes / 2, Layout::kUnaligned).value(),
        .routes_per_input = 2,
        .weight = &weight.matrix,
        .sorted = {put(offsets), put(order)},
        .activation = gated ? Activation::kSilu : Activation::kNone,
        .output = bench.Put(Values(kRoutes * outputs, 0), kRoutes, Layout::kPadded).value()};
    Choose(cuda::ShapeOf(op), Kernel::kCutlassFp8);
    ASSERT_OK(backend().Reserve({.routes = reserved_routes,
                                 .expert_inputs = kColumns,
                                 .expert_outputs = 32,
                                 .quantized_inputs = true}));
    backend().ExpertLinear(op);

    Expected expected;
    for (int64_t route = 0; route < kRoutes; ++route) {
      const int64_t sorted = std::ranges::find(order, route) - order.begin();
      if (sorted >= offsets.back()) {
        for (int64_t i = 0; i < outputs; ++i) expected.Add(0);
        continue;
      }
      weight.AddOutputs(RoundedToFp8(std::span(input).subspan(route / 2 * kColumns, kColumns)),
                        std::ranges::upper_bound(offsets, sorted) - offsets.begin() - 1,
                        kFp8SumError, expected);
    }
    ExpectNear(bench.Read(op.output).value(), expected, 1e-4);
    EXPECT_OK(bench.CheckGaps());
    EXPECT_EQ(UsesOf(Kernel::kCutlassFp8), ++uses);
  }
}

}  // namespace
}  // namespace chorus::check
