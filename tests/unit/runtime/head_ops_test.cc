#include <cmath>

#include "runtime/check/head_problems.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

using Gate = GatedNormShape::Gate;

Expected ScalarTwin(const GatedNormProblem& problem, DType activations) {
  const GatedNormShape& shape = problem.shape;
  Expected expected;
  for (size_t first = 0; first < problem.values.size(); first += shape.group_size) {
    const size_t end = first + shape.group_size;
    double squares = 0;
    for (size_t i = first; i < end; ++i) squares += std::pow(problem.values[i], 2);
    for (size_t i = first; i < end; ++i) {
      double value = problem.values[i];
      if (shape.weight_size > 0)
        value *= double{problem.weight[i % shape.weight_size]} + shape.weight_shift;
      if (shape.weight_size > 0 || shape.weightless)
        value /= std::sqrt(squares / shape.group_size + GatedNormProblem::kEpsilon);
      if (shape.gate != Gate::kNone) value /= 1 + std::exp(-double{problem.gates[i]});
      if (shape.gate == Gate::kSilu) value *= problem.gates[i];
      expected.Add(value, NarrowingError(activations) * std::abs(value));
    }
  }
  return expected;
}

Expected ScalarTwin(const CopyHeadsProblem& problem) {
  const CopyHeadsShape& shape = problem.shape;
  Expected expected;
  for (int token = 0; token < shape.tokens; ++token) {
    for (int column = 0; column < shape.to_columns(); ++column) {
      const int head = column / shape.to_step;
      const int i = column % shape.to_step;
      expected.Add(i < shape.size
                       ? problem.from[token * shape.from_columns() + head * shape.from_step + i]
                       : problem.to[token * shape.to_columns() + column]);
    }
  }
  return expected;
}

class HeadOpsTest : public OpTest {};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(HeadOpsTest);

TEST_P(HeadOpsTest, GatedNormMatchesItsScalarTwin) {
  const GatedNormShape shapes[] = {
      {3, 5, 128, 128, Gate::kSilu, /*weight_shift=*/0, /*in_place=*/true},
      {9, 3, 21, 63, Gate::kSilu},
      {2, 1, 2500, 2500, Gate::kNone, /*weight_shift=*/1, /*in_place=*/true},
      {2, 7, 1, 1, Gate::kSigmoid, /*weight_shift=*/1},
      {3, 1, 2500, 0, Gate::kSigmoid, /*weight_shift=*/0, /*in_place=*/true},
      {3, 1, 41, 0, Gate::kSilu},
      {3, 2, 64, 0, Gate::kNone, /*weight_shift=*/0, /*in_place=*/true, /*weightless=*/true},
      {2, 3, 515, 0, Gate::kSilu, /*weight_shift=*/1, /*in_place=*/false, /*weightless=*/true},
      {2, 1, 9, 0, Gate::kNone}};
  for (const GatedNormShape& shape : shapes) {
    GatedNormProblem problem(shape, formats());
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      CheckEverywhere(problem, ScalarTwin(problem, formats().activations), 2e-6);
    }
  }
}

TEST_P(HeadOpsTest, CopyHeadsLeavesTheColumnsBetweenHeads) {
  const CopyHeadsShape shapes[] = {
      {3, 4, 64, 0, 192}, {9, 3, 5, 11, 7}, {2, 70, 32, 64, 32}, {2, 1, 2100, 0, 2100}};
  for (const CopyHeadsShape& shape : shapes) {
    CopyHeadsProblem problem(shape, formats());
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      CheckEverywhere(problem, ScalarTwin(problem), 0);
    }
  }
}

}  // namespace
}  // namespace chorus::check
