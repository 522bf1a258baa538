#include <array>
#include <cmath>

#include "runtime/check/rescale_problem.h"
#include "runtime/check/row_problems.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

Expected ScalarTwin(const EmbedProblem& problem, DType activations) {
  const EmbedShape& shape = problem.shape;
  Expected expected;
  for (int token = 0; token < shape.tokens; ++token) {
    const int row = (shape.by_position ? token : problem.IdOf(token)) - shape.first_row;
    for (int i = 0; i < shape.columns; ++i) {
      const bool found = row >= 0 && row < shape.rows;
      const double scaled =
          found ? double{shape.scale} * problem.table[row * shape.columns + i] : 0;
      const double sum =
          scaled + (shape.accumulate ? problem.before[token * shape.columns + i] : 0);
      expected.Add(sum, NarrowingError(activations) * (std::abs(scaled) + std::abs(sum)));
    }
  }
  return expected;
}

// A back end may round the new residual before it normalises, and again before the weight.
Expected ScalarTwin(const AddNormProblem& problem, DType activations) {
  const auto [tokens, size, centered, has_delta, shift, weightless] = problem.shape;
  const double error = NarrowingError(activations);
  std::vector<double> sums(problem.residual.begin(), problem.residual.end());
  for (size_t i = 0; i < problem.delta.size(); ++i) {
    sums[i] += double{AddNormProblem::kDeltaScale} * problem.delta[i];
  }
  Expected expected;
  for (int token = 0; token < tokens; ++token) {
    const auto row = std::span(sums).subspan(token * size, size);
    double mean = 0;
    double mean_size = 0;
    double squares = 0;
    for (int i = 0; centered && i < size; ++i) {
      mean += row[i] / size;
      mean_size += std::abs(row[i]) / size;
    }
    for (const double sum : row) squares += std::pow(sum - mean, 2) / size;
    for (int i = 0; i < size; ++i) {
      const double gain = (weightless ? 1 : double{shift} + problem.weight[i]) /
                          std::sqrt(squares + AddNormProblem::kEpsilon);
      const double weighted = (row[i] - mean) * gain;
      const double value = weighted + (centered ? problem.bias[i] : 0);
      expected.Add(value, error * ((std::abs(row[i]) + mean_size) * std::abs(gain) +
                                   2 * std::abs(weighted) + std::abs(value)));
    }
  }
  for (const double sum : sums) expected.Add(sum, error * std::abs(sum));
  return expected;
}

Expected ScalarTwin(const RescaleProblem& problem, DType activations) {
  const RescaleShape& shape = problem.shape;
  Expected expected;
  for (int i = 0; i < std::ssize(problem.values); ++i) {
    double value = problem.values[i];
    if (!problem.factors.empty()) value *= problem.factors[i % problem.factors.size()];
    const double position = RescaleProblem::PositionOf(i / shape.columns);
    value *= 1 + shape.growth * std::log(1 + std::floor(position / RescaleProblem::kPeriod));
    if (shape.soft_cap > 0) value = shape.soft_cap * std::tanh(value / shape.soft_cap);
    expected.Add(value, shape.fp32_values ? 0 : NarrowingError(activations) * std::abs(value));
  }
  return expected;
}

Expected ScalarTwin(const RopeTableProblem& problem) {
  Expected expected;
  for (const int position : problem.positions) {
    for (const bool sine : {false, true}) {
      for (const float frequency : problem.frequencies) {
        const double angle = static_cast<float>(position) * frequency;  // fp32, as in transformers
        expected.Add(RopeTableProblem::kScale * (sine ? std::sin(angle) : std::cos(angle)));
      }
    }
  }
  return expected;
}

Expected Exactly(std::span<const float> values) {
  Expected expected;
  for (const float value : values) expected.Add(value);
  return expected;
}

class RowOpsTest : public OpTest {
 protected:
  void CheckInEachLayout(Problem& problem, const Expected& expected, double tolerance) {
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      CheckEverywhere(problem, expected, tolerance);
    }
  }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(RowOpsTest);

TEST_P(RowOpsTest, EmbedCopiesTheRowsThatItsTableHas) {
  for (const int columns : {1, 9, 64}) {
    EmbedProblem problem(
        {.tokens = 90, .rows = 70, .columns = columns, .first_row = 10, .scale = 2}, formats());
    CheckInEachLayout(problem, ScalarTwin(problem, DType::kF32), 0);
  }
}

TEST_P(RowOpsTest, EmbedScalesAndAddsByIdOrPosition) {
  for (const int columns : {7, 1100}) {
    for (int mix = 0; mix < 4; ++mix) {
      EmbedProblem problem({.tokens = 11,
                            .rows = 7,
                            .columns = columns,
                            .first_row = 1,
                            .by_position = (mix & 1) != 0,
                            .accumulate = (mix & 2) != 0,
                            .scale = 1.7F},
                           formats());
      CheckInEachLayout(problem, ScalarTwin(problem, formats().activations), 1e-6);
    }
  }
}

TEST_P(RowOpsTest, AddNormMatchesItsScalarTwin) {
  for (const int size : {1, 7, 16, 41, 576, 8200}) {
    for (const bool centered : {false, true}) {
      for (const bool has_delta : {false, true}) {
        const int tokens = on_cuda() || size > 1000 ? 3 : 19;
        AddNormProblem problem({tokens, size, centered, has_delta}, formats());
        CheckInEachLayout(problem, ScalarTwin(problem, formats().activations), 1e-5);
      }
    }
  }
}

TEST_P(RowOpsTest, RealSizeAddNormOfAFullStep) {
  const AddNormProblem problem({RealOr(8192, 4), RealOr(2560, 40)}, formats());
  ExpectNear(Solve(problem, backend()), ScalarTwin(problem, formats().activations), 1e-5);
}

// The bits are those of SplitMix64, whose first outputs for the seed 0 are published.
TEST_P(RowOpsTest, FillRandomMakesItsFieldAndLeavesTheGaps) {
  const RandomField field{.spread = 2, .center = 1, .row_step = 5000};
  EXPECT_EQ(field.At(0, 0), 1 + 2 * (0xE220A8 * 0x1p-23F - 1));
  EXPECT_EQ(field.At(0, 1), 1 + 2 * (0x6E789E * 0x1p-23F - 1));
  for (const Layout layout : kLayouts) {
    Workbench bench(backend());
    const Tensor tensor = bench.NewTensor(3, 1501, GetParam().dtype, layout).value();
    backend().FillRandom(field.From(2, 7), tensor);
    Expected expected;
    for (int i = 0; i < 3 * 1501; ++i) {
      const double value = field.At(2 + i / 1501, 7 + i % 1501);
      expected.Add(value, NarrowingError(tensor.dtype) * std::abs(value));
    }
    ExpectNear(bench.Read(tensor).value(), expected, 1e-7);
    EXPECT_OK(bench.CheckGaps());
  }
}

TEST_P(RowOpsTest, AddNormShiftsItsWeights) {
  for (const int size : {41, 576}) {
    AddNormProblem problem({.tokens = 3, .columns = size, .weight_shift = 1}, formats());
    CheckInEachLayout(problem, ScalarTwin(problem, formats().activations), 1e-5);
  }
}

TEST_P(RowOpsTest, AddNormNeedsNoWeights) {
  for (const int size : {41, 576}) {
    AddNormProblem problem({.tokens = 3, .columns = size, .weightless = true}, formats());
    CheckInEachLayout(problem, ScalarTwin(problem, formats().activations), 1e-5);
  }
}

TEST_P(RowOpsTest, RescaleMatchesItsScalarTwin) {
  using enum RescaleShape::Factors;
  for (const RescaleShape& shape : std::initializer_list<RescaleShape>{
           {3, 41, kOne},
           {3, 41, kEach},
           {.tokens = 2, .columns = 24, .factors = kOne, .fp32_factors = true},
           {.tokens = 9, .columns = 19, .growth = 0.1F},
           {.tokens = 2, .columns = 2100, .soft_cap = 30, .fp32_values = true},
           {.tokens = 2, .columns = 50, .factors = kEach, .soft_cap = 0.5F, .fp32_values = true},
           {5, 72, kEach, /*growth=*/0.5F, /*soft_cap=*/4, /*fp32_values=*/false,
            /*fp32_factors=*/true}}) {
    RescaleProblem problem(shape, formats());
    CheckInEachLayout(problem, ScalarTwin(problem, formats().activations), 1e-6);
  }
}

// Latent attention normalises some columns of a projection, where they are or into another tensor.
TEST_P(RowOpsTest, AddNormWorksOnSlicesOfColumns) {
  constexpr int kTokens = 3;
  for (const auto [size, from, to] : {std::array{24, 3, 3}, {32, 8, 8}, {32, 8, 43}, {21, 40, 0}}) {
    const AddNormProblem problem({.tokens = kTokens, .columns = size, .has_delta = false},
                                 formats());
    Values expected = Solve(problem, backend());
    expected.resize(kTokens * size);

    Workbench bench(backend());
    Values wide(kTokens * 80, 1);
    const auto place = [&](const Values& rows, int column) {
      for (int i = 0; i < kTokens * size; ++i) wide[i / size * 80 + column + i % size] = rows[i];
    };
    place(problem.residual, from);
    const Tensor tensor = bench.Put(wide, kTokens).value();
    backend().AddNorm({.residual = tensor.Columns({from, from + size}),
                       .norm = {.weight = bench.Put(problem.weight, 1).value(),
                                .epsilon = AddNormProblem::kEpsilon},
                       .output = tensor.Columns({to, to + size})});
    place(expected, to);
    EXPECT_OK(Compare(bench.Read(tensor).value(), wide, 0)) << size << " " << from << " " << to;
  }
}

TEST_P(RowOpsTest, AddNormGivesATokenTheSameBitsInAnyBatch) {
  for (const int size : {41, 576}) {
    const AddNormProblem batch({40, size, /*centered=*/true}, formats());
    AddNormProblem alone = batch;
    alone.shape.tokens = 1;
    alone.residual.resize(size);
    alone.delta.resize(size);
    Values first = Solve(batch, backend());
    Values only = Solve(alone, backend());
    first.resize(size);
    only.resize(size);
    EXPECT_OK(Compare(only, first, 0)) << size;
  }
}

TEST_P(RowOpsTest, RopeTableIsAccurateAtFarPositions) {
  for (const int head_dim : {2, 6, 80, 256}) {
    RopeTableProblem problem(head_dim, {0, 1, 7, 255, 4097, 131071, 3});
    CheckInEachLayout(problem, ScalarTwin(problem), 1e-6);
  }
}

TEST_P(RowOpsTest, JoinSharesPutsUnevenSharesSideBySide) {
  for (const bool fp32 : {false, true}) {
    for (JoinSharesShape shape : {JoinSharesShape{1, {1}, 1},
                                  {3, {521}, 2},
                                  {5, {7, 6}, 3},
                                  {2, {4, 64}, 4},
                                  {19, {9, 16}, 8},
                                  {2, {5003}, 3}}) {
      shape.fp32 = fp32;
      JoinSharesProblem problem(shape, formats());
      CheckInEachLayout(problem, Exactly(problem.whole), 0);
    }
  }
}

TEST_P(RowOpsTest, GatherRowsTakesTheRequestedTokens) {
  for (const int columns : {1, 33, 64, 2051}) {
    for (const std::vector<int>& wanted : {std::vector{0}, {2, 3, 3, 11, 20}}) {
      GatherRowsProblem problem(wanted, columns, formats());
      Expected expected;
      for (const int row : wanted) {
        for (int i = 0; i < columns; ++i) expected.Add(problem.from[row * columns + i]);
      }
      CheckInEachLayout(problem, expected, 0);
    }
  }
}

}  // namespace
}  // namespace chorus::check
