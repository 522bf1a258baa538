#include <cmath>

#include "runtime/check/linear_problem.h"
#include "tests/unit/runtime/activation_twin.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr double kLinearTolerance = 1e-4;

// A back end may round each sum once before its bias, activation or gate, and then the result.
Expected ScalarTwin(const LinearProblem& problem, DType activations) {
  const LinearShape& shape = problem.shape;
  const double error = shape.fp32_output ? 0 : NarrowingError(activations);
  const bool fused = shape.gated || shape.biased || shape.activation != Activation::kNone;
  struct Sum {
    double value;
    double rounding;
  };
  const auto sum_of = [&](int64_t token, int64_t row) {
    double sum = 0;
    for (int64_t k = 0; k < shape.inputs; ++k) {
      sum +=
          double{problem.input[token * shape.inputs + k]} * problem.weights[row * shape.inputs + k];
    }
    return Sum{sum + (shape.biased ? problem.bias[row] : 0), fused ? error * std::abs(sum) : 0};
  };
  Expected expected;
  for (int64_t token = 0; token < shape.tokens; ++token) {
    for (int64_t row = 0; row < shape.outputs; ++row) {
      const Sum first = sum_of(token, row);
      Sum up = shape.gated ? sum_of(token, shape.outputs + row) : Sum{1, 0};
      up.value = ShapedUp(shape.gate_shape, up.value);
      const double active = ShapedGate(shape.activation, shape.gate_shape, first.value);
      const double slope = SteepestSlope(shape.activation, first.value, first.rounding);
      const double moved = slope * first.rounding * (std::abs(up.value) + up.rounding) +
                           std::abs(active) * up.rounding;
      expected.Add(shape.scale * active * up.value,
                   shape.scale * (moved + error * (std::abs(active * up.value) + moved)));
    }
  }
  return expected;
}

class LinearTest : public OpTest {
 protected:
  // On CUDA with our deterministic product, with cuBLASLt, and with our product for few tokens.
  void Check(const std::vector<LinearShape>& shapes) {
    for (const Kernels kernels :
         {Kernels{.deterministic = true, .portable = true}, {}, {.portable = true}}) {
      if (!kernels.deterministic && !on_cuda()) continue;
      Use(kernels);
      for (size_t i = 0; i < shapes.size(); ++i) {
        if (kernels.portable && !kernels.deterministic && shapes[i].tokens > 17) continue;
        LinearProblem problem(shapes[i], formats());
        problem.layout = kLayouts[i % std::size(kLayouts)];
        CheckEverywhere(problem, ScalarTwin(problem, formats().activations), kLinearTolerance);
      }
    }
  }

  // How many outputs give every multiprocessor a block, with two rows of tiles of this size.
  int64_t OutputsToFill(int tile) const { return tile * CeilDiv(multiprocessors(), 2); }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(LinearTest);

TEST_P(LinearTest, MatchesItsScalarTwinOnAwkwardShapes) {
  std::mt19937 random(1);
  std::vector<LinearShape> shapes;
  for (const int tokens : on_cuda() ? std::vector{1, 7, 16, 17, 70}
                                    : std::vector{1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 25, 150}) {
    for (const auto [outputs, inputs] :
         {std::pair{1, 1}, {17, 33}, {161, 70}, {40, 1601}, {48, 192}}) {
      shapes.push_back({.tokens = tokens,
                        .inputs = inputs,
                        .outputs = outputs,
                        .gated = random() % 2 == 0,
                        .biased = true,
                        .activation = static_cast<Activation>(random() % 4),
                        .scale = 0.5F});
    }
  }
  Check(shapes);
}

// A GPU's warps take 64 columns in turn, and load several turns ahead.
TEST_P(LinearTest, SumsLongRowsForAFewTokens) {
  std::vector<LinearShape> shapes;
  for (const int tokens : {1, 8, 9, 16}) {
    shapes.push_back({tokens, 4296, 19, /*gated=*/tokens % 2 == 0, /*biased=*/true});
    shapes.push_back({.tokens = tokens, .inputs = 2080, .outputs = 33, .fp32_output = true});
  }
  shapes.push_back({2, 1096, 32 * multiprocessors() + 5});
  Check(shapes);
}

TEST_P(LinearTest, AppliesAnyMixOfGateBiasActivationAndScale) {
  std::vector<LinearShape> shapes;
  for (const int outputs : {24, 19}) {
    for (const float scale : {1.0F, 0.3F}) {
      for (int mix = 0; mix < 24; ++mix) {
        shapes.push_back({.tokens = 5,
                          .inputs = 40,
                          .outputs = outputs,
                          .gated = (mix & 1) != 0,
                          .biased = (mix & 2) != 0,
                          .activation = static_cast<Activation>(mix / 4),
                          .scale = scale});
      }
    }
  }
  Check(shapes);
}

TEST_P(LinearTest, ShapesAGate) {
  std::vector<LinearShape> shapes;
  for (const GateShape& gate : {kShapedGate, {.limit = 2}, {.sharpness = 0.5F}, {.up_shift = -1}}) {
    for (const int tokens : {3, 19}) {
      shapes.push_back({.tokens = tokens,
                        .inputs = 40,
                        .outputs = 24 + tokens % 3,
                        .gated = true,
                        .biased = gate.limit > 0,
                        .activation = Activation::kSilu,
                        .gate_shape = gate});
    }
  }
  Check(shapes);
}

// With one input of 1, each weight is a sum.
TEST_P(LinearTest, TheExactGeluIsRightOverItsWholeRange) {
  if (formats().activations != DType::kF32) return;
  LinearProblem problem({.tokens = 1, .inputs = 1, .outputs = 257, .activation = Activation::kGelu},
                        formats());
  problem.input = {1};
  for (int i = 0; i < 257; ++i) problem.weights[i] = static_cast<float>(i - 128) / 16;
  CheckEverywhere(problem, ScalarTwin(problem, DType::kF32), 1e-6);
}

TEST_P(LinearTest, KeepsFullPrecisionInAnFp32Output) {
  std::vector<LinearShape> shapes;
  for (const int tokens : {1, 3, 33}) {
    for (const auto [outputs, inputs] : {std::pair{1, 8}, {521, 64}, {64, 35}, {96, 128}}) {
      shapes.push_back({.tokens = tokens,
                        .inputs = inputs,
                        .outputs = outputs,
                        .scale = 0.3F,
                        .fp32_output = true});
    }
  }
  Check(shapes);
}

// A GPU's tiles grow with the product, as long as there is one for each multiprocessor.
TEST_P(LinearTest, MatchesItsScalarTwinOnLargeTiles) {
  std::vector<LinearShape> shapes;
  for (const int tile : {64, 128}) {
    const int64_t outputs = OutputsToFill(tile) + 8;
    shapes.push_back({2 * tile, 136, outputs});
    shapes.push_back(
        {tile + 3, 72, outputs + 1, /*gated=*/true, /*biased=*/true, Activation::kSilu});
    shapes.push_back(
        {tile + 9, 35, outputs - 3, /*gated=*/false, /*biased=*/true, Activation::kRelu});
    shapes.push_back(
        {.tokens = tile + 1, .inputs = 16, .outputs = outputs + 5, .fp32_output = true});
  }
  Check(shapes);
}

TEST_P(LinearTest, GivesATokenTheSameBitsInAnyBatch) {
  Use({.deterministic = true});
  // The batches of the GPU's shape reach each size of tile.
  LinearProblem problem({.tokens = on_cuda() ? 131 : 300,
                         .inputs = on_cuda() ? 72 : 1601,
                         .outputs = on_cuda() ? OutputsToFill(128) + 11 : 75,
                         .gated = true,
                         .biased = true,
                         .activation = Activation::kSilu,
                         .scale = 0.5F},
                        formats());
  ForEachBackend([&](Backend& backend) {
    problem.tokens_at_once = problem.shape.tokens;
    const Values together = Solve(problem, backend);
    for (const int batch : on_cuda() ? std::vector{13, 64} : std::vector{1, 2, 5, 7, 64}) {
      problem.tokens_at_once = batch;
      EXPECT_OK(Compare(Solve(problem, backend), together, 0)) << batch;
    }
  });
}

TEST_P(LinearTest, GivesAnOutputTheSameBitsInAnySlice) {
  Use({.deterministic = true});
  for (const LinearShape& shape :
       {LinearShape{3, 200, 75, /*gated=*/true, /*biased=*/true, Activation::kGeluTanh},
        LinearShape{.tokens = 2, .inputs = 67, .outputs = 90, .scale = 0.3F, .fp32_output = true},
        LinearShape{70, 80, OutputsToFill(64) + 24}}) {
    LinearProblem problem(shape, formats());
    const Values whole = Solve(problem, backend());
    for (const int slices : {2, 3, 7}) {
      problem.slices = slices;
      problem.layout = kLayouts[slices % std::size(kLayouts)];
      problem.tokens_at_once = shape.tokens < 10 ? 1 : shape.tokens;
      EXPECT_OK(Compare(Solve(problem, backend()), whole, 0))
          << problem.Describe() << " in slices: " << slices;
    }
  }
}

}  // namespace
}  // namespace chorus::check
