#include <algorithm>
#include <cmath>

#include "runtime/small_floats.h"
#include "tests/unit/runtime/attention_twin.h"
#include "tests/unit/runtime/small_float_twins.h"

namespace chorus::check {
namespace {

// Gives the vectors one of three powers of two as their scale. A code times its scale is then exact
// in bf16, so it doesn't matter when a kernel applies the scale.
void MakeScalesExact(AttentionProblem& problem) {
  const float top_code = problem.cache_code == CodeType::kFp8 ? 448 : 127;
  int turn = 0;
  ForEachCachedVector(problem, [&](std::span<float> vector) {
    const float largest = std::abs(std::ranges::max(vector, {}, [](float x) { return x * x; }));
    vector[turn % vector.size()] =
        std::ldexp(top_code, std::ilogb(largest / top_code) + 1 + turn % 3);
    ++turn;
  });
}

AttentionShape Unrotated(AttentionShape shape) {
  shape.rotated = false;
  return shape;
}

class QuantizedCacheTest : public OpTest {
 protected:
  void Check(const AttentionShape& shape, const std::vector<Chunking>& sequences, int block_size) {
    for (const CodeType code : {CodeType::kInt8, CodeType::kFp8}) {
      AttentionProblem problem(shape, sequences, formats());
      problem.cache_code = code;
      problem.block_size = block_size;
      SCOPED_TRACE(absl::StrCat(problem.Describe(), " in ", NameOf(code)));
      const AttentionProblem plain = WithRoundedKeysAndValues(problem);
      ForEachBackend([&](Backend& backend) {
        EXPECT_OK(Compare(Solve(problem, backend), Solve(plain, backend), 0));
      });
    }
  }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(QuantizedCacheTest);
INSTANTIATE_TEST_SUITE_P(CpuWithBf16Products, QuantizedCacheTest,
                         ::testing::Values(Target{false, DType::kBF16, true}),
                         ::testing::PrintToStringParamName());

TEST_P(QuantizedCacheTest, GivesTheBitsOfAPlainCacheOfTheRoundedValues) {
  Use({.deterministic = true});
  const int length = on_cuda() && GetParam().dtype == DType::kF32 ? 40 : 270;
  Check({3, 3, 64}, {{length, length - 4, 1}, {5}}, 16);
  Check({4, 3, 128, 2, 20}, {{37, 30, 1}}, 7);
  Check({2, 1, 24}, {{19, 17, 1}}, 32);
  Check({2, 1, 96}, {{19, 17, 1}}, 16);
  Check({2, 2, 512}, {{35, 34, 1}}, 16);
  Check(Unrotated(ExpandedShape(2, 128, 64, 128)), {{20, 18, 1}}, 16);
}

// Unless it is deterministic, a GPU multiplies a decoding token by the codes themselves.
TEST_P(QuantizedCacheTest, DecodingMatchesTheScalarTwinOfTheRoundedValues) {
  if (!on_cuda() || GetParam().dtype != DType::kBF16) return;
  for (const CodeType code : {CodeType::kInt8, CodeType::kFp8}) {
    for (const auto& [shape, length] : {std::pair{AttentionShape{3, 3, 64}, 530},
                                        {{9, 8, 128, 2}, 170},
                                        {{2, 2, 256, 0, /*window=*/70}, 100}}) {
      // Beyond eight rows, a second kernel merges a row's pieces.
      for (const int rows : {2, 9}) {
        std::vector<Chunking> sequences = {{length, length - 2, 1}};
        sequences.resize(rows, {3, 1});
        AttentionProblem problem(shape, sequences, formats());
        problem.cache_code = code;
        problem.block_size = rows == 2 ? 16 : 7;
        MakeScalesExact(problem);
        CheckEverywhere(problem, ScalarTwin(WithRoundedKeysAndValues(problem), DType::kBF16),
                        kAttentionTolerance);
      }
    }
  }
}

TEST_P(QuantizedCacheTest, ScalesALatentAndItsRotatedEndApart) {
  Use({.deterministic = true});
  Check(Unrotated(AbsorbedShape(2, 512, 64)), {{35, 33, 1}}, 16);
  Check(Unrotated(AbsorbedShape(3, 20, 6)), {{21, 9, 1}, {2}}, 5);
}

TEST_P(QuantizedCacheTest, WorksWithThePlainKernel) {
  Use({.deterministic = true, .plain_attention = true});
  Check({2, 2, 64}, {{21, 19, 1}}, 7);
  Check(Unrotated(AbsorbedShape(2, 20, 6)), {{9}}, 16);
}

TEST_P(QuantizedCacheTest, AValueThatIsNotFiniteSpoilsOnlyTheTokensThatSeeIt) {
  constexpr int kLength = 20;
  constexpr int kSpoiled = 11;
  for (const CodeType code : {CodeType::kInt8, CodeType::kFp8}) {
    for (const float bad : {NAN, INFINITY}) {
      AttentionProblem problem({1, 1, 64}, {{kLength, kLength - 3, 1}}, formats());
      problem.cache_code = code;
      problem.qkv[0][(kSpoiled + 1) * problem.shape.qkv_columns() - 1] = bad;
      const Values result = Solve(problem, backend());
      ASSERT_EQ(result.size(), kLength * 64);
      for (int token = 0; token < kLength; ++token)
        EXPECT_EQ(std::isfinite(result[token * 64 + 63]), token < kSpoiled) << token;
    }
  }
}

TEST(SmallFloats, Fp8IsReadAndRoundedAsItsDefinitionSays) {
  for (unsigned code = 0; code < 0x7E; ++code) {
    const float value = MinifloatValue(code, 4, 3);
    const float middle = (value + MinifloatValue(code + 1, 4, 3)) / 2;
    for (const float tried :
         {value, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 500.0F)}) {
      EXPECT_EQ(Fp8Value(ToFp8(tried)), NearestE4m3(tried)) << tried;
      EXPECT_EQ(Fp8Value(ToFp8(-tried)), -NearestE4m3(tried)) << tried;
    }
  }
  EXPECT_EQ(Fp8Value(ToFp8(1e9F)), 448);
  EXPECT_TRUE(std::isnan(Fp8Value(0xFF)));
}

}  // namespace
}  // namespace chorus::check
