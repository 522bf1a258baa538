#include <algorithm>
#include <cmath>

#include "runtime/check/grouped_problems.h"
#include "runtime/check/linear_problem.h"
#include "runtime/check/random_codes.h"
#include "tests/unit/runtime/activation_twin.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr double kGroupedTolerance = 1e-4;

double Dot(const float* left, const float* right, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{left[i]} * right[i];
  return sum;
}

Expected ScalarTwin(const ExpertLinearProblem& problem, DType activations) {
  const auto& [routing, inputs, outputs, first, gated, activation, biased, gate_shape] =
      problem.shape;
  Expected expected;
  for (int route = 0; route < routing.routes(); ++route) {
    const int expert = problem.routes[route].expert;
    const float* input = &problem.input[(first ? route / routing.top_k : route) * inputs];
    for (int64_t i = 0; i < outputs; ++i) {
      if (!routing.held.contains(expert)) {
        expected.Add(kUntouched);
        continue;
      }
      const int64_t row = (expert - routing.held.begin) * (gated ? 2 : 1) * outputs + i;
      const auto sum_of = [&](int64_t at) {
        return Dot(input, &problem.weights[at * problem.shape.inputs], problem.shape.inputs) +
               (problem.bias.empty() ? 0 : problem.bias[at]);
      };
      double value = ShapedGate(activation, gate_shape, sum_of(row));
      if (gated) value *= ShapedUp(gate_shape, sum_of(row + outputs));
      expected.Add(value, NarrowingError(activations) * std::abs(value));
    }
  }
  return expected;
}

Expected ScalarTwin(const HeadLinearProblem& problem, DType activations) {
  const auto& [tokens, heads, inputs, outputs, input_step, output_step] = problem.shape;
  Expected expected;
  for (int64_t head = 0; head < tokens * heads; ++head) {
    for (int64_t i = 0; i < outputs; ++i) {
      const double value = Dot(&problem.input[head * input_step],
                               &problem.weights[(head % heads * outputs + i) * inputs], inputs);
      expected.Add(value, NarrowingError(activations) * std::abs(value));
    }
    for (int64_t i = outputs; i < output_step; ++i) expected.Add(kUntouched);
  }
  return expected;
}

class GroupedLinearTest : public OpTest {
 protected:
  template <typename Problem>
  void Check(const Problem& problem) {
    CheckEverywhere(problem, ScalarTwin(problem, formats().activations), kGroupedTolerance);
  }

  // Only the CPU cuts long inputs into pieces.
  int64_t LongInputs() const { return on_cuda() ? 203 : 803; }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(GroupedLinearTest);

TEST_P(GroupedLinearTest, ExpertsMatchTheirScalarTwin) {
  int count = 0;
  for (const bool first : {true, false}) {
    for (const ExpertLinearShape& shape : std::initializer_list<ExpertLinearShape>{
             {{1, 1, 1}, 1, 1, first},
             {{1, 8, 72}, 64, 48, first},
             {{21, 3, 9, {2, 7}}, LongInputs(), 37, first},
             {{3, 2, 4, {4, 6}}, 16, 16, first},         // no route comes here
             {{45, 4, 300}, 8, first ? 130 : 8, first},  // more tiles than a GPU has blocks
             {{70, 2, 4}, 72, 139, first},
             {{330, 2, 4, {0, 3}}, 40, 139, first}}) {
      ExpertLinearProblem problem(shape, formats());
      // A GPU takes its larger tiles only for aligned inputs.
      problem.layout =
          shape.routing.tokens > 50 ? Layout::kPadded : kLayouts[count++ % std::size(kLayouts)];
      Check(problem);
    }
  }
}

// Both products of gpt-oss's experts, and the first of Nemotron's and of Gemma's.
std::vector<ExpertLinearShape> OtherKindsOfExperts(const RouteShape& routing) {
  return {
      {.routing = routing, .inputs = 64, .outputs = 40, .biased = true, .gate_shape = kShapedGate},
      {.routing = routing, .inputs = 64, .outputs = 72, .first = false, .biased = true},
      {routing, 64, 72, /*first=*/true, /*gated=*/false, Activation::kSquaredRelu},
      {routing, 64, 40, /*first=*/true, /*gated=*/true, Activation::kGelu}};
}

// The batches reach each size of a GPU's tiles.
TEST_P(GroupedLinearTest, ExpertsTakeABiasAndAnyActivationWithOrWithoutAGate) {
  for (const int tokens : {3, 40, 140}) {
    for (const ExpertLinearShape& shape : OtherKindsOfExperts({tokens, 2, 4, {1, 4}})) {
      ExpertLinearProblem problem(shape, formats());
      problem.layout = tokens == 3 ? Layout::kUnaligned : Layout::kPadded;
      problem.slices = problem.expert_shares = tokens == 3 ? 2 : 1;
      Check(problem);
    }
  }
}

// With inputs of zero, the codes don't matter, and each sum is its bias.
TEST_P(GroupedLinearTest, QuantisedExpertsTakeABias) {
  constexpr WeightFormat kMxFp4{
      .code = CodeType::kFp4, .scale = ScaleType::kE8M0, .group_size = 32};
  for (const bool deterministic : {false, true}) {
    Use({.deterministic = deterministic, .portable = true});
    for (const WeightFormat& format :
         {kMxFp4, {.code = CodeType::kInt8, .quantized_inputs = true}}) {
      for (const ExpertLinearShape& shape : OtherKindsOfExperts({13, 2, 4, {1, 4}})) {
        if (!shape.biased) continue;
        ExpertLinearProblem problem(shape, formats());
        problem.format = WithGroups(format, shape.inputs);
        std::ranges::fill(problem.input, 0);
        Check(problem);
      }
    }
  }
}

class VendorExpertsTest : public OpTest {
 protected:
  void SetUp() override { SetUpFor(cuda::KernelSource::kVendorLibrary); }
};
INSTANTIATE_TEST_SUITE_P(Cuda, VendorExpertsTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

// CUTLASS rounds both halves of a gated product before the activation, which the twin does not.
// Each is about standard normal.
TEST_P(VendorExpertsTest, CutlassMatchesTheScalarTwin) {
  for (const cuda::Kernel kernel : {cuda::Kernel::kCutlassBy128, cuda::Kernel::kCutlassBy32}) {
    int count = 0;
    for (const bool first : {true, false}) {
      for (const ExpertLinearShape& shape : std::initializer_list<ExpertLinearShape>{
               {{1, 8, 72}, 64, 48, first},
               {{21, 3, 9, {2, 7}}, 200, 40, first},
               {{3, 2, 4, {4, 6}}, 16, 16, first},  // no route comes here
               {{330, 2, 4, {0, 3}}, 40, 264, first}}) {
        ExpertLinearProblem problem(shape, formats());
        SCOPED_TRACE(problem.Describe());
        problem.layout = kLayouts[count++ % std::size(kLayouts)];
        const int64_t held = shape.routing.held.size();
        Choose(cuda::ExpertsShape{DType::kBF16, held, held, shape.inputs,
                                  shape.halves() * shape.outputs, first,
                                  first ? Activation::kSilu : Activation::kNone,
                                  shape.routes_per_input()},
               kernel);
        Expected expected = ScalarTwin(problem, DType::kBF16);
        for (size_t i = 0; first && i < expected.values.size(); ++i)
          expected.roundings[i] +=
              3 * RoundingError(DType::kBF16) * (1 + std::abs(expected.values[i]));
        ExpectNear(Solve(problem, backend()), expected, kGroupedTolerance);
        EXPECT_EQ(UsesOf(kernel), count);
      }
    }
  }
}

// Small whole numbers have sums that bf16 holds exactly, so CUTLASS's rounding changes nothing.
TEST_P(VendorExpertsTest, CutlassTakesABiasAndAnyActivation) {
  int uses = 0;
  for (const ExpertLinearShape& shape : OtherKindsOfExperts({21, 2, 4, {1, 4}})) {
    ExpertLinearProblem problem(shape, formats());
    for (float& value : problem.input) value = std::round(value);
    for (float& weight : problem.weights) weight = std::round(4 * weight) / 4;
    Choose(cuda::ExpertsShape{DType::kBF16, 3, 3, shape.inputs, shape.halves() * shape.outputs,
                              shape.gated, shape.activation, shape.routes_per_input(),
                              /*weight=*/{}, shape.biased, shape.gate_shape},
           cuda::Kernel::kCutlassBy32);
    ExpectNear(Solve(problem, backend()), ScalarTwin(problem, DType::kBF16), kGroupedTolerance);
    EXPECT_EQ(UsesOf(cuda::Kernel::kCutlassBy32), ++uses);
  }
}

TEST_P(VendorExpertsTest, RoutesBeyondTheScratchMemoryTakeFurtherPasses) {
  ExpertLinearProblem problem({{130, 2, 4, {0, 3}}, 40, 264, /*first=*/false}, formats());
  problem.reserved_routes = 50;
  Choose(cuda::ExpertsShape{DType::kBF16, 3, 3, 40, 264, false, Activation::kNone, 1},
         cuda::Kernel::kCutlassBy32);
  ExpectNear(Solve(problem, backend()), ScalarTwin(problem, DType::kBF16), kGroupedTolerance);
  EXPECT_EQ(UsesOf(cuda::Kernel::kCutlassBy32), 1);
}

TEST_P(GroupedLinearTest, ExpertsIgnoreTheInputsOfOtherRoutes) {
  ExpertLinearProblem problem({{12, 2, 6, {1, 3}}, 24, 20, /*first=*/false}, formats());
  for (size_t route = 0; route < problem.routes.size(); ++route) {
    if (route % 5 == 0) problem.routes[route].expert = kNoExpert;
    if (!problem.shape.routing.held.contains(problem.routes[route].expert)) {
      std::fill_n(&problem.input[route * 24], 24, NAN);
    }
  }
  Check(problem);
}

TEST_P(GroupedLinearTest, ARouteHasTheSameBitsInAnyBatchShareAndSlice) {
  ExpertLinearProblem problem({{260, 2, 4}, on_cuda() ? 40 : 803, 75}, formats());
  const Values together = Solve(problem, backend());
  for (const int batch : on_cuda() ? std::vector{25, 90} : std::vector{1, 9, 90}) {
    problem.tokens_at_once = batch;
    problem.expert_shares = batch % 2 + 1;
    problem.slices = batch < 10 ? 3 : 1;
    problem.layout = batch == 25 ? Layout::kUnaligned : Layout::kPadded;
    EXPECT_OK(Compare(Solve(problem, backend()), together, 0)) << batch;
  }
}

TEST_P(GroupedLinearTest, OnePartHasTheBitsOfAPlainProduct) {
  Use({.deterministic = true});
  for (const int tokens : {2, 19}) {
    const LinearProblem gated(
        {tokens, LongInputs(), 21, /*gated=*/true, /*biased=*/false, Activation::kSilu}, formats());
    ExpertLinearProblem expert({{tokens, 1, 1}, LongInputs(), 21}, formats());
    expert.weights = gated.weights;
    expert.input = gated.input;
    expert.slices = 2;
    EXPECT_OK(Compare(Solve(expert, backend()), Solve(gated, backend()), 0));

    const LinearProblem plain({tokens, LongInputs(), 21}, formats());
    HeadLinearProblem head({tokens, 1, LongInputs(), 21}, formats());
    head.weights = plain.weights;
    head.input = plain.input;
    EXPECT_OK(Compare(Solve(head, backend()), Solve(plain, backend()), 0));
  }
}

TEST_P(GroupedLinearTest, HeadsMatchTheirScalarTwin) {
  for (const HeadLinearShape& shape :
       std::initializer_list<HeadLinearShape>{{1, 1, 1, 1},
                                              {2, 2, 128, 512, 192, 576},
                                              {7, 2, 512, 128},
                                              {19, 5, 12, 21, 19, 22},
                                              {150, 4, 24, 33, 32, 40}}) {
    HeadLinearProblem problem(shape, formats());
    for (const Layout layout : {Layout::kDense, Layout::kUnaligned}) {
      problem.layout = layout;
      Check(problem);
    }
  }
}

TEST_P(GroupedLinearTest, AHeadHasTheSameBitsInAnyBatchAndShare) {
  HeadLinearProblem problem({150, 5, 40, 24, 48, 27}, formats());
  const Values together = Solve(problem, backend());
  for (const int batch : {6, 40}) {
    problem.tokens_at_once = batch;
    problem.head_shares = batch < 10 ? 1 : 2;
    EXPECT_OK(Compare(Solve(problem, backend()), together, 0)) << batch;
  }
}

TEST_P(GroupedLinearTest, AcceptsNoTokens) {
  ASSERT_OK(backend().Reserve({}));
  Workbench bench(backend());
  const Tensor none = bench.NewTensor(0, 8, backend().activation_dtype(), Layout::kPadded).value();
  const Matrix matrix =
      bench.PutMatrix(Values(2 * 8 * 8), {8, 8, formats().weights, false, 2}).value();
  backend().HeadLinear({none, 0, &matrix, none, 0});
  backend().ExpertLinear({none, 1, &matrix, PutSorted(bench, {}, {0, 2}).value(), {}, none});
  EXPECT_OK(bench.CheckGaps());
}

TEST_P(GroupedLinearTest, AcceptsASliceWithNoOutputs) {
  ExpertLinearProblem problem({{3, 2, 4}, 8, 1}, formats());
  problem.slices = 2;
  Check(problem);
}

}  // namespace
}  // namespace chorus::check
