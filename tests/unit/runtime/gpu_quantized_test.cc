// What only a GPU does with quantised weights: its larger tiles, and the libraries' products.
#include <algorithm>
#include <cmath>

#include "tests/unit/runtime/coded_products.h"

namespace chorus::check {
namespace {

using cuda::Kernel;

class GpuQuantizedTest : public CodedProductTest {};
INSTANTIATE_TEST_SUITE_P(Cuda, GpuQuantizedTest, Targets(true, {DType::kBF16, DType::kF16}),
                         ::testing::PrintToStringParamName());

TEST_P(GpuQuantizedTest, EverySizeOfTileGivesTheBitsOfTheWidenedMatrix) {
  Use({.deterministic = true, .portable = true});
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
  void SetUp() override { SetUpFor(cuda::KernelSource::kCublasLtFp8); }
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
  CheckFp8Experts(Kernel::kCutlassFp8, kFp8ByRows, /*gated=*/true, Layout::kUnaligned);
  CheckFp8Experts(Kernel::kCutlassFp8, kFp8ByBlocks, /*gated=*/false, Layout::kUnaligned);
  CheckFp8Experts(Kernel::kCutlassFp8, kFp8ByBlocks, /*gated=*/true, Layout::kUnaligned,
                  /*reserved_routes=*/40);
}

}  // namespace
}  // namespace chorus::check
