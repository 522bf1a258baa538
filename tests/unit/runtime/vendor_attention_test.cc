// FlashInfer's kernels, through their adapters.
#include <cmath>

#include "tests/unit/runtime/attention_twin.h"

namespace chorus::check {
namespace {

using cuda::Kernel;

class VendorAttentionTest : public OpTest {
 protected:
  void SetUp() override { SetUpFor(cuda::KernelSource::kVendorLibrary); }

  void ChooseFor(const AttentionShape& shape, Kernel kernel, CodeType code = CodeType::kNone) {
    Choose(cuda::AttentionShape{.decoding = kernel != Kernel::kFlashInferPrefill,
                                .dtype = DType::kBF16,
                                .kind = shape.kind,
                                .heads = shape.heads,
                                .kv_heads = shape.kv_heads(),
                                .heads_per_kv = shape.heads_per_kv,
                                .head_offset = shape.head_offset,
                                .head_dim = shape.head_dim,
                                .value_dim = shape.value_dim,
                                .window = shape.window,
                                .code = code,
                                .sinks = shape.sinks},
           kernel);
  }

  // A piece of a context is rounded to bf16 before the merge, which the twin does not allow for. It
  // is a mean of values that are standard normal, and seldom above 4.
  void Check(const AttentionProblem& problem, std::initializer_list<Kernel> kernels) {
    SCOPED_TRACE(problem.Describe());
    std::map<Kernel, int> earlier_uses;
    for (const Kernel kernel : kernels) {
      ChooseFor(problem.shape, kernel);
      earlier_uses[kernel] = UsesOf(kernel);
    }
    Expected expected = ScalarTwin(problem, DType::kBF16);
    for (double& rounding : expected.roundings) rounding += 4 * RoundingError(DType::kBF16);
    ExpectNear(Solve(problem, backend()), expected, kAttentionTolerance);
    for (const Kernel kernel : kernels) EXPECT_GT(UsesOf(kernel), earlier_uses[kernel]);
    Use({});
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, VendorAttentionTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

constexpr AttentionShape kVendorShapes[] = {
    {2, 2, 64},       {4, 2, 128, 0, 100},  {2, 1, 256},       {3, 8, 128, 2},
    {2, 1, 64, 0, 1}, {16, 16, 64, 0, 270}, {1, 1, 256, 0, 33}};

// The first steps also have a draft and a single token, which are ours.
TEST_P(VendorAttentionTest, PromptsMatchTheirScalarTwin) {
  int turn = 0;
  for (AttentionShape shape : kVendorShapes) {
    shape.normed = shape.rotated = ++turn % 2 == 0;
    AttentionProblem problem(shape, {{RealOr(1500, 310), 193, 129}, {9, 3}, {2, 1}, {33, 16, 17}},
                             formats());
    problem.block_size = turn % 3 == 0 ? 5 : 16;
    problem.shares_memory = shape.window > 0;
    Check(problem, {Kernel::kFlashInferPrefill});
  }
}

// The long context is split, and the steps after the second are graphs.
TEST_P(VendorAttentionTest, DecodingMatchesItsScalarTwin) {
  int turn = 0;
  for (const AttentionShape& shape : kVendorShapes) {
    std::vector<Chunking> sequences(10, {5, 1});
    sequences[4] = {515, 511, 1};
    sequences[7] = {41, 17, 6};
    AttentionProblem problem(shape, sequences, formats());
    problem.block_size = ++turn % 3 == 0 ? 7 : 16;
    problem.shares_memory = shape.window > 0;
    Check(problem, {Kernel::kFlashInferDecode, Kernel::kFlashInferPrefill});
    problem.sequences[7] = {5, 1};
    Check(problem, {Kernel::kFlashInferDecode, Kernel::kFlashInferPrefill});
  }
}

// Without a window, two of the prompts attend to their prefix together, and the others don't.
TEST_P(VendorAttentionTest, TheMergeAddsSinks) {
  AttentionShape shape{.heads = 2, .heads_per_kv = 2, .head_dim = 64, .sinks = true};
  Check(AttentionProblem(shape, {{19, 1, 18}, {280, 260, 20}, {273, 256, 17, 1}, {40, 20}},
                         formats()),
        {Kernel::kFlashInferPrefill});
  shape.window = 16;
  shape.queries_only = true;
  std::vector<Chunking> sequences(10, {4, 1});
  sequences[3] = {40, 37, 1};
  Check(AttentionProblem(shape, sequences, formats()),
        {Kernel::kFlashInferDecode, Kernel::kFlashInferPrefill});
}

TEST_P(VendorAttentionTest, PromptsAttendToASharedPrefixTogether) {
  for (const int block_size : {16, 24}) {
    AttentionProblem problem({2, 2, 128},
                             {{19, 1, 18}, {280, 260, 20}, {290, 256, 17, 1}, {300, 270, 30, 1}},
                             formats());
    problem.block_size = block_size;
    problem.shares_memory = block_size == 24;
    Check(problem, {Kernel::kFlashInferPrefill});
  }

  // The plan claims that the prefix is shared, though the second sequence's values differ.
  AttentionProblem problem({1, 1, 64}, {{2, 1}, {276, 256, 20}, {276, 256, 20, 1}}, formats());
  ChooseFor(problem.shape, Kernel::kFlashInferPrefill);
  const auto last_token = [&] {
    const Values all = Solve(problem, backend());
    return Values(all.end() - 64, all.end());
  };
  const Values expected = last_token();
  std::fill_n(problem.qkv[2].begin(), 256 * problem.shape.qkv_columns(), 1.0F);
  EXPECT_OK(Compare(last_token(), expected, 0));
}

// The contexts are widened for it, so it gets the very values that a plain cache would give it.
TEST_P(VendorAttentionTest, PromptsOnAn8BitCacheGiveTheBitsOfTheRoundedValues) {
  for (const auto& [shape, code] :
       {std::pair{AttentionShape{4, 2, 128}, CodeType::kFp8}, {{3, 1, 64}, CodeType::kInt8}}) {
    AttentionProblem problem(
        shape, {{40, 17, 23}, {280, 260, 20}, {290, 256, 17, 1}, {300, 270, 30, 1}}, formats());
    problem.cache_code = code;
    for (const CodeType each : {CodeType::kNone, code})
      ChooseFor(shape, Kernel::kFlashInferPrefill, each);
    const Values plain = Solve(WithRoundedKeysAndValues(problem), backend());
    const int uses = UsesOf(Kernel::kFlashInferPrefill);
    EXPECT_OK(Compare(Solve(problem, backend()), plain, 0));
    EXPECT_GT(UsesOf(Kernel::kFlashInferPrefill), uses);
    Use({});
  }
}

// Its scratch memory has room for eight keys for each token of a step.
TEST_P(VendorAttentionTest, AContextTooLongToWidenTakesThePortableKernel) {
  AttentionProblem problem({1, 1, 64}, {{2600, 100}}, formats());
  problem.cache_code = CodeType::kFp8;
  ChooseFor(problem.shape, Kernel::kFlashInferPrefill, problem.cache_code);
  ExpectNear(Solve(problem, backend()), ScalarTwin(WithRoundedKeysAndValues(problem), DType::kBF16),
             kAttentionTolerance);
  EXPECT_GT(UsesOf(Kernel::kFlashInferPrefill), 0);
  EXPECT_LT(UsesOf(Kernel::kFlashInferPrefill), 26);
}

TEST_P(VendorAttentionTest, OnlyTheWindowOfALongContextIsWidened) {
  AttentionProblem problem({1, 1, 64, 0, /*window=*/50}, {{2600, 100}}, formats());
  problem.shares_memory = true;
  problem.cache_code = CodeType::kInt8;
  ChooseFor(problem.shape, Kernel::kFlashInferPrefill, problem.cache_code);
  ExpectNear(Solve(problem, backend()), ScalarTwin(WithRoundedKeysAndValues(problem), DType::kBF16),
             kAttentionTolerance);
  EXPECT_EQ(UsesOf(Kernel::kFlashInferPrefill), 26);
}

// 130 heads take two clusters of two blocks.
TEST_P(VendorAttentionTest, LatentsMatchTheirScalarTwin) {
  Check(AttentionProblem(AbsorbedShape(2, 512, 64), {{300, 296, 1}, {5, 1}, {9, 3}}, formats()),
        {Kernel::kFlashInferLatent});
  AttentionProblem problem(AbsorbedShape(130, 512, 64), {{5, 2, 1}, {4, 1}}, formats());
  problem.block_size = 3;
  problem.shares_memory = true;
  Check(problem, {Kernel::kFlashInferLatent});
}

TEST_P(VendorAttentionTest, ANonFiniteValueSpoilsOnlyTokensThatSeeIt) {
  constexpr int kPoisoned = 30;
  AttentionProblem problem({1, 1, 64}, {{40}, {20}}, formats());
  ChooseFor(problem.shape, Kernel::kFlashInferPrefill);
  const Values clean = Solve(problem, backend());
  problem.qkv[0][kPoisoned * problem.shape.qkv_columns() + 2 * 64] = INFINITY;
  Values output = Solve(problem, backend());
  ASSERT_EQ(output.size(), 60 * 64);
  for (int at = kPoisoned * 64; at < 40 * 64; ++at) {
    ASSERT_TRUE(std::isnan(output[at]));
    output[at] = clean[at];
  }
  EXPECT_OK(Compare(output, clean, 0));
}

}  // namespace
}  // namespace chorus::check
