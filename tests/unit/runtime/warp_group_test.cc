// Hopper's warp-group product. With 16-bit inputs it must give the bits of the portable kernels,
// which other tests compare with their scalar twins.
#include "runtime/check/grouped_problems.h"
#include "runtime/check/linear_problem.h"
#include "tests/unit/runtime/activation_twin.h"
#include "tests/unit/runtime/coded_products.h"

namespace chorus::check {
namespace {

constexpr WeightFormat kWidenedFormats[] = {
    {.code = CodeType::kInt4, .scale = ScaleType::kBF16, .group_size = 128},
    kInt4WithZeros,
    {.code = CodeType::kFp4, .scale = ScaleType::kE8M0, .group_size = 32},
    {.code = CodeType::kInt8, .has_zeros = true, .group_size = 96},
    {.code = CodeType::kInt8},
    kFp8ByBlocks};

class WarpGroupTest : public CodedProductTest {
 protected:
  using Kernel = cuda::Kernel;

  void SetUp() override { SetUpFor(cuda::KernelSource::kOursForHopper); }

  void ExpectPortableBits(const Problem& problem) {
    SCOPED_TRACE(problem.Describe());
    const int earlier_uses = UsesOf(Kernel::kWarpGroups);
    Use({.deterministic = true, .portable = true});
    const Values expected = Solve(problem, backend());
    EXPECT_EQ(UsesOf(Kernel::kWarpGroups), earlier_uses);
    Use({.deterministic = true});
    Insist();
    EXPECT_OK(Compare(Solve(problem, backend()), expected, 0));
    EXPECT_EQ(UsesOf(Kernel::kWarpGroups), earlier_uses + 1);
  }

  void ExpectPortableBits(const LinearShape& shape, const WeightFormat& format = {}) {
    LinearProblem problem(shape, formats());
    problem.layout = Layout::kPadded;
    problem.format = WithGroups(format, shape.inputs);
    ExpectPortableBits(problem);
  }

  void ExpectPortableBitsOfExperts(const ExpertLinearShape& shape,
                                   const WeightFormat& format = {}) {
    ExpertLinearProblem problem(shape, formats());
    problem.layout = Layout::kPadded;
    problem.format = WithGroups(format, shape.inputs);
    ExpectPortableBits(problem);
  }

  // With this many rows of the weight, tiles of 256 fill the GPU and those of 128 take two turns.
  int64_t TallRows() const { return int64_t{256} * multiprocessors(); }
};
INSTANTIATE_TEST_SUITE_P(Cuda, WarpGroupTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

TEST_P(WarpGroupTest, EveryWidthOfBothHeightsOfTile) {
  for (int tokens = 13; tokens < 128; tokens += 16) {
    ExpectPortableBits({tokens, 72, TallRows() / 2 - 8});
    ExpectPortableBits({tokens, 72, TallRows() / 2 - 8, /*gated=*/true});
  }
}

TEST_P(WarpGroupTest, LongRowsAndSeveralTilesForABlock) {
  ExpectPortableBits({.tokens = 20, .inputs = 4104, .outputs = 200, .fp32_output = true});
  ExpectPortableBits({300, 328, TallRows() / 2 + 8});
  ExpectPortableBits({2100, 16, 264});  // more tiles of tokens than a band has
}

TEST_P(WarpGroupTest, AnyMixOfGateBiasActivationAndScale) {
  for (int mix = 0; mix < 24; ++mix) {
    ExpectPortableBits({21, 40, 72, /*gated=*/(mix & 1) != 0, /*biased=*/(mix & 2) != 0,
                        static_cast<Activation>(mix / 4), /*scale=*/mix % 3 == 0 ? 0.3F : 1});
  }
  for (const int64_t outputs : {int64_t{1}, TallRows() - 5}) {
    ExpectPortableBits(
        {.tokens = 70, .inputs = 24, .outputs = outputs, .scale = 0.3F, .fp32_output = true});
  }
}

TEST_P(WarpGroupTest, ExpertsWithFewManyAndNoRoutes) {
  for (const bool first : {true, false}) {
    ExpectPortableBitsOfExperts({{5, 2, kMaxExperts}, 8, 8, first});
    ExpectPortableBitsOfExperts({{9, 8, 72}, 64, 48, first});
    ExpectPortableBitsOfExperts({{21, 3, 9, {2, 7}}, 904, 40, first});
    ExpectPortableBitsOfExperts({{3, 2, 4, {4, 6}}, 16, 16, first});  // no route comes here
    ExpectPortableBitsOfExperts({{330, 2, 4, {0, 3}}, 136, 264, first});
  }
}

// The first two are as in gpt-oss, whose rows also end in the middle of a stage.
TEST_P(WarpGroupTest, ExpertsWithABiasAShapedGateOrNoGate) {
  constexpr RouteShape kRoutes{21, 2, 4, {1, 4}};
  for (const WeightFormat& format : {WeightFormat{}, kWidenedFormats[2]}) {
    ExpectPortableBitsOfExperts({.routing = kRoutes,
                                 .inputs = 192,
                                 .outputs = 72,
                                 .biased = true,
                                 .gate_shape = kShapedGate},
                                format);
    ExpectPortableBitsOfExperts(
        {.routing = kRoutes, .inputs = 192, .outputs = 72, .first = false, .biased = true}, format);
    ExpectPortableBitsOfExperts(
        {kRoutes, 64, 72, /*first=*/true, /*gated=*/false, Activation::kSquaredRelu}, format);
  }
}

TEST_P(WarpGroupTest, EveryKindOfCode) {
  int tokens = 11;
  for (const WeightFormat& format : kWidenedFormats) {
    ExpectPortableBits({20, 1720, 24, /*gated=*/true}, format);
    ExpectPortableBits({tokens, 136, TallRows() / 2 - 8}, format);
    ExpectPortableBitsOfExperts({{3 * tokens, 2, 4, {0, 3}}, 200, 72}, format);
    tokens += 23;
  }
}

// Each block then goes round its stages hundreds of times, so that a race would show.
TEST_P(WarpGroupTest, ManyTilesAtRealSize) {
  const int tokens = RealOr(8192, 140);
  const int size = RealOr(2048, 72);
  for (const WeightFormat& format : {WeightFormat{}, kWidenedFormats[0]}) {
    ExpectPortableBits({tokens, size, size, /*gated=*/true}, format);
    ExpectPortableBitsOfExperts({{tokens, 2, 8}, size, RealOr(768, 24)}, format);
  }
}

TEST_P(WarpGroupTest, DenseFp8MatchesATwinWithTheSameRoundedInputs) {
  WeightFormat narrow_scales = kFp8ByBlocks;
  narrow_scales.scale = ScaleType::kBF16;
  int uses = 0;
  for (const auto& [tokens, rows, columns, format] : {std::tuple{11, int64_t{48}, 1808, kFp8ByRows},
                                                      {150, int64_t{144}, 272, narrow_scales},
                                                      {100, TallRows(), 144, kFp8ByBlocks}}) {
    SCOPED_TRACE(absl::StrCat(tokens, " tokens"));
    const CodedWeight weight(backend(), {rows, columns, dtype(), tokens < 120, 1, format});
    const Values input = RandomInputs(tokens, columns);
    Expected expected;
    for (int64_t token = 0; token < tokens; ++token) {
      weight.AddOutputs(RoundedToFp8(std::span(input).subspan(token * columns, columns)), 0,
                        kFp8SumError, expected);
    }
    Workbench bench(backend());
    const LinearOp op = NewProduct(bench, bench.Put(input, tokens).value(), weight.matrix);
    Choose(cuda::ShapeOf(op), Kernel::kFp8WarpGroups);
    ReserveRoom(tokens, columns, 0);
    ExpectNear(RunProduct(bench, op), expected, 1e-4);
    EXPECT_EQ(UsesOf(Kernel::kFp8WarpGroups), ++uses);
  }
}

TEST_P(WarpGroupTest, Fp8ExpertsMatchATwinWithTheSameRoundedInputs) {
  CheckFp8Experts(Kernel::kFp8WarpGroups, kFp8ByRows, /*gated=*/true, Layout::kPadded);
  CheckFp8Experts(Kernel::kFp8WarpGroups, kFp8ByBlocks, /*gated=*/false, Layout::kPadded);
}

}  // namespace
}  // namespace chorus::check
