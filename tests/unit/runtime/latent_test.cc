// Latent attention with its projections, in whichever form a back end takes.
#include <cmath>
#include <numeric>

#include "runtime/check/latent_problem.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

using Latents = LatentProblem;

double DotOf(const double* left, const double* right, int count) {
  return std::inner_product(left, left + count, right, 0.0);
}

void RotateEnd(const Latents& problem, int position, std::vector<double>& vector) {
  const float* table = &problem.rope_table[position * Latents::kRopeDim];
  for (int pair = 0; pair < Latents::kRopeDim / 2; ++pair) {
    const double cos = table[pair];
    const double sin = table[Latents::kRopeDim / 2 + pair];
    double* x = &vector[problem.plain_dim + 2 * pair];
    std::tie(x[0], x[1]) = std::pair(x[0] * cos - x[1] * sin, x[1] * cos + x[0] * sin);
  }
}

// As the model defines it: every head has its own keys and values.
std::vector<double> AttendAsDefined(const Latents& problem, int sequence, int head) {
  const int length = problem.sequences[sequence].length;
  std::vector keys(length, std::vector<double>(problem.key_dim));
  std::vector values(length, std::vector<double>(problem.value_dim));
  std::vector<double> outputs;
  for (int at = 0; at < length; ++at) {
    const float* slot = &problem.latents[sequence][at * Latents::kSlotDim];
    for (int i = 0; i < Latents::kLatentDim; ++i) {
      for (int j = 0; j < problem.plain_dim; ++j) {
        keys[at][j] += double{slot[i]} *
                       problem.key_up[(head * Latents::kLatentDim + i) * problem.plain_dim + j];
      }
      for (int j = 0; j < problem.value_dim; ++j) {
        values[at][j] += double{slot[i]} *
                         problem.value_up[(head * problem.value_dim + j) * Latents::kLatentDim + i];
      }
    }
    std::copy_n(slot + Latents::kLatentDim, Latents::kRopeDim, &keys[at][problem.plain_dim]);
    RotateEnd(problem, at, keys[at]);
    const float* given = &problem.queries[sequence][(at * problem.heads + head) * problem.key_dim];
    std::vector<double> query(given, given + problem.key_dim);
    RotateEnd(problem, at, query);

    std::vector<double> sums(problem.value_dim);
    double total = 0;
    for (int key = 0; key <= at; ++key) {
      const double weight =
          std::exp(Latents::kScale * DotOf(query.data(), keys[key].data(), problem.key_dim));
      total += weight;
      for (int j = 0; j < problem.value_dim; ++j) sums[j] += weight * values[key][j];
    }
    for (const double sum : sums) outputs.push_back(sum / total);
  }
  return outputs;
}

// Scores and values are about standard normal. Either form rounds four things on the way to a
// result: a side of the scores, the weights, a side of the values, and the result.
Expected ScalarTwin(const Latents& problem, DType dtype) {
  Expected expected;
  for (int sequence = 0; sequence < std::ssize(problem.sequences); ++sequence) {
    std::vector<std::vector<double>> heads(problem.heads);
    for (int head = 0; head < problem.heads; ++head)
      heads[head] = AttendAsDefined(problem, sequence, head);
    for (size_t row = 0; row < heads[0].size(); row += problem.value_dim) {
      for (const std::vector<double>& head : heads) {
        for (const double value : std::span(head).subspan(row, problem.value_dim))
          expected.Add(value, 4 * NarrowingError(dtype) * (1 + std::abs(value)));
      }
    }
  }
  return expected;
}

class LatentTest : public OpTest {
 protected:
  void Check(const Latents& problem) {
    SCOPED_TRACE(problem.Describe());
    ExpectNear(Solve(problem, backend()), ScalarTwin(problem, GetParam().dtype), 1e-4);
  }

  // The first sequence's later chunks have a context, and the others take turns to come last.
  Latents Mixed() const { return {3, {{150, 70, 78}, {3, 1}, {45, 20, 25}}, formats()}; }
};
INSTANTIATE_OP_TEST(LatentTest, DType::kBF16, DType::kF16);

TEST_P(LatentTest, BothFormsMatchTheDefinition) {
  Latents problem = Mixed();
  Check(problem);
  if (!on_cuda()) return;
  const Values expanded = Solve(problem, backend());
  Use({.deterministic = true});
  Check(problem);
  EXPECT_NE(Solve(problem, backend()), expanded);
}

TEST_P(LatentTest, BothFormsTakeTheWiderHeadsOfGlm) {
  const Latents problem(2, {{3, 1}, {80, 78}}, formats(), {.plain_dim = 192, .value_dim = 256});
  Check(problem);
  if (!on_cuda()) return;
  const Values expanded = Solve(problem, backend());
  Use({.deterministic = true});
  Check(problem);
  EXPECT_NE(Solve(problem, backend()), expanded);
}

class VendorLatentTest : public LatentTest {
 protected:
  void SetUp() override { SetUpFor(cuda::KernelSource::kVendorLibrary); }

  void ChooseFlashInfer(int heads) {
    cuda::AttentionShape shape{true, DType::kBF16,      CacheKind::kLatents, heads, 1, heads,
                               0,    Latents::kSlotDim, Latents::kLatentDim};
    Choose(shape, cuda::Kernel::kFlashInferLatent);
    shape.decoding = false;
    shape.expanded_key_dim = 192;
    shape.expanded_value_dim = 128;
    Choose(shape, cuda::Kernel::kFlashInferRagged);
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, VendorLatentTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

TEST_P(VendorLatentTest, BothFormsMatchTheDefinition) {
  ChooseFlashInfer(3);
  Check(Mixed());
  EXPECT_GT(UsesOf(cuda::Kernel::kFlashInferRagged), 1);
  EXPECT_GT(UsesOf(cuda::Kernel::kFlashInferLatent), 1);
}

// The last chunks' contexts do not fit in the scratch memory for both heads at once.
TEST_P(VendorLatentTest, ALongContextIsExpandedForSomeHeadsAtATime) {
  ChooseFlashInfer(2);
  Check({2, {{720, 120}}, formats()});
  EXPECT_EQ(UsesOf(cuda::Kernel::kFlashInferRagged), 6);
}

// TMA loads whole tiles, so the first sequence's last one has keys and values of the second.
TEST_P(VendorLatentTest, ANonFiniteLatentSpoilsNoOtherSequence) {
  ChooseFlashInfer(1);
  Latents problem(1, {{40}, {40}}, formats());
  Values clean = Solve(problem, backend());
  problem.latents[1][7] = INFINITY;
  Values output = Solve(problem, backend());
  EXPECT_TRUE(std::isnan(output.back()));
  clean.resize(clean.size() / 2);
  output.resize(output.size() / 2);
  EXPECT_OK(Compare(output, clean, 0));
}

}  // namespace
}  // namespace chorus::check
