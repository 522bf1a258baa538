#include "runtime/cuda/candidates.h"

#include <gtest/gtest.h>

#include "runtime/cuda/expansion_plan.h"
#include "runtime/cuda/kernels/attention_work.h"

namespace chorus::cuda {
namespace {

constexpr Kernel kThirdBlas = static_cast<Kernel>(static_cast<int>(Kernel::kFirstBlas) + 2);
constexpr ProductShape kDown{.dtype = DType::kBF16, .inputs = 9728, .rows = 2560};

TEST(KernelChoices, AnAlgorithmOfCublasLtHoldsOnlyAtItsOwnSize) {
  KernelChoices choices;
  choices.Set(kDown, 4, Kernel::kPortable);
  choices.Set(kDown, 64, kThirdBlas);
  EXPECT_EQ(choices.For(kDown, 3), Kernel::kPortable);
  EXPECT_EQ(choices.For(kDown, 64), kThirdBlas);
  for (const int tokens : {5, 65}) EXPECT_EQ(choices.For(kDown, tokens), Kernel::kFirstBlas);
  choices.trusts_blas = false;
  EXPECT_EQ(choices.For(kDown, 64), kThirdBlas);
  EXPECT_EQ(choices.For(kDown, 65), Kernel::kPortable);
  EXPECT_EQ(choices.For(ProductShape{}, 64), Kernel::kPortable);
}

TEST(KernelChoices, ExpertsGoByTheRoutesThatEndOnThisRank) {
  ExpertsShape shape{DType::kBF16, 8, 256, 7168, 4096, true, Activation::kSilu, 8};
  KernelChoices choices;
  choices.Set(shape, 1024, Kernel::kCutlassBy32);
  choices.Set(shape, 4096, Kernel::kCutlassBy128);
  EXPECT_EQ(choices.For(shape, 512), Kernel::kCutlassBy32);
  shape.all_experts = 64;  // as when tokens come only if one of their experts is here
  EXPECT_EQ(choices.For(shape, 256), Kernel::kCutlassBy32);
  EXPECT_EQ(choices.For(shape, 512), Kernel::kCutlassBy128);
  shape.inputs = 2048;
  EXPECT_EQ(choices.For(shape, 512), Kernel::kPortable);
}

bool Supports(Kernel kernel, const OpShape& shape) {
  return CandidateOf(kernel).supports(shape, 512);
}

TEST(Candidates, FlashInferTakesOnlyItsOwnHeadSizesAndNoSinksOfLatents) {
  for (const int dim : {64, 96, 128, 256, 512}) {
    AttentionShape shape{true, DType::kBF16, CacheKind::kKeysAndValues, 32, 4, 8, 0, dim, dim};
    shape.sinks = true;
    EXPECT_TRUE(FitsFlashAttention(shape.cache())) << dim;
    EXPECT_EQ(Supports(Kernel::kFlashInferDecode, shape), dim != 96 && dim != 512) << dim;
    shape.decoding = false;
    EXPECT_EQ(Supports(Kernel::kFlashInferPrefill, shape), dim != 96 && dim != 512) << dim;
  }
  for (const bool sinks : {false, true}) {
    AttentionShape shape{true, DType::kBF16, CacheKind::kLatents, 20, 1, 20, 0, 576, 512, 0,
                         192,  128};
    shape.sinks = sinks;
    EXPECT_EQ(Supports(Kernel::kFlashInferLatent, shape), !sinks);
    shape.decoding = false;
    EXPECT_EQ(Supports(Kernel::kFlashInferRagged, shape), !sinks);
  }
}

TEST(Candidates, TheWarpGroupProductTakesTheExpertsOfGptOssAndNemotron) {
  constexpr WeightKind kMxFp4{.code = CodeType::kFp4, .group_size = 32};
  EXPECT_TRUE(Supports(Kernel::kWarpGroups, ExpertsShape{DType::kBF16,
                                                         128,
                                                         128,
                                                         2880,
                                                         5760,
                                                         /*gated=*/true,
                                                         Activation::kSilu,
                                                         4,
                                                         kMxFp4,
                                                         /*biased=*/true,
                                                         {7, 1.702F, 1}}));
  EXPECT_TRUE(
      Supports(Kernel::kWarpGroups, ExpertsShape{DType::kBF16, 512, 512, 2688, 1856,
                                                 /*gated=*/false, Activation::kSquaredRelu, 22}));
}

TEST(KernelChoices, NoKernelGetsWhatItDoesNotSupport) {
  AttentionShape shape{true, DType::kBF16, CacheKind::kKeysAndValues, 32, 8, 4, 0, 128, 128};
  const auto chosen = [](const AttentionShape& asked, int64_t rows) {
    KernelChoices choices;
    choices.Set(asked, 512, Kernel::kFlashInferDecode);
    return choices.For(asked, rows);
  };
  EXPECT_EQ(chosen(shape, 9), Kernel::kFlashInferDecode);
  EXPECT_EQ(chosen(shape, 8), Kernel::kPortable);
  shape.head_offset = 2;
  EXPECT_EQ(chosen(shape, 9), Kernel::kPortable);
  shape.head_offset = 0;
  shape.dtype = DType::kF16;
  EXPECT_EQ(chosen(shape, 9), Kernel::kPortable);
}

TEST(KernelChoices, AQuantisedProductWithNoTrialTakesFp8OrIsWidenedForALargeBatch) {
  ProductShape shape = kDown;
  shape.weight = KindOf({.code = CodeType::kInt4, .quantized_inputs = true});
  const KernelChoices choices;
  EXPECT_EQ(choices.For(shape, 32), Kernel::kPortable);
  EXPECT_EQ(choices.For(shape, 33), Kernel::kFirstBlas);
  shape.weight = KindOf({.code = CodeType::kFp8, .quantized_inputs = true});
  EXPECT_EQ(choices.For(shape, 1), Kernel::kFirstFp8Blas);
  shape.inputs += 8;
  EXPECT_EQ(choices.For(shape, 1), Kernel::kPortable);
}

TEST(KernelChoices, NoKernelFor16BitsGetsCodes) {
  ExpertsShape experts{DType::kBF16, 8, 256, 7168, 4096, true, Activation::kSilu, 8};
  experts.weight.code = CodeType::kFp8;
  std::vector<OpShape> shapes = {experts};
  for (const bool decoding : {false, true}) {
    AttentionShape shape{decoding, DType::kBF16, CacheKind::kKeysAndValues, 32, 8, 4, 0, 128, 128};
    shape.code = CodeType::kFp8;
    if (decoding) shapes.emplace_back(shape);  // for prompts, keys are widened first
    shape = {decoding, DType::kBF16, CacheKind::kLatents, 16, 1, 16, 0, 576, 512};
    shape.code = CodeType::kInt8;
    shapes.emplace_back(shape);
  }
  for (const OpShape& shape : shapes) {
    for (const Candidate& candidate : AllKernels().subspan(1)) {
      if (candidate.kernel == Kernel::kWarpGroups) continue;  // it widens codes itself
      EXPECT_FALSE(candidate.supports(shape, 512)) << candidate.name << " " << Describe(shape);
    }
  }
}

TEST(KernelChoices, WarpGroupsTakeOnlyRegularGroupsOfWholeSpans) {
  ExpertsShape experts{DType::kBF16, 8, 256, 7168, 4096, true, Activation::kSilu, 8};
  KernelChoices choices;
  choices.takes_warp_groups = true;
  for (const int group_size : {0, 32, 96, 128, 16, 48, WeightKind::kMapped}) {
    experts.weight = {.code = CodeType::kInt4, .group_size = group_size};
    const bool fits = group_size == 0 || group_size == 32 || group_size >= 96;
    EXPECT_EQ(choices.For(experts, 512), fits ? Kernel::kWarpGroups : Kernel::kPortable)
        << group_size;
  }
}

TEST(KernelChoices, SmallDenseProductsKeepThePortableKernel) {
  const ProductShape shape{.dtype = DType::kBF16, .inputs = 9728, .rows = 2560};
  KernelChoices choices;
  choices.trusts_blas = false;
  choices.takes_warp_groups = true;
  EXPECT_EQ(choices.For(shape, 32), Kernel::kPortable);
  EXPECT_EQ(choices.For(shape, 64), Kernel::kWarpGroups);
}

TEST(WeightKind, DoesNotDependOnHowScalesAreStored) {
  const WeightFormat format{.code = CodeType::kInt4, .groups = 2, .group_size = 128};
  WeightFormat other = format;
  other.scale = ScaleType::kF16;
  other.has_zeros = true;
  EXPECT_EQ(KindOf(other), KindOf(format));
  other.group_size = 0;
  EXPECT_NE(KindOf(other), KindOf(format));
  for (const WeightKind kind : {KindOf(format), KindOf(other), WeightKind()})
    EXPECT_EQ(KindOf(kind.FormatFor(200)), kind);
}

constexpr WorkLimits kDeepSeekLimits{.tokens = 8192,
                                     .heads = 128,
                                     .kv_heads = 1,
                                     .head_dim = 576,
                                     .expanded_key_dim = 192,
                                     .expanded_value_dim = 128};

// Each pair is a run's tokens and its keys.
ExpansionPlan ExpansionOf(std::initializer_list<std::pair<int, int>> sizes) {
  std::vector<TokenRun> runs;
  for (const auto [tokens, keys] : sizes)
    runs.push_back({runs.empty() ? 0 : runs.back().end_token(), tokens, keys});
  const ExpansionPlan plan = PlanExpansion(kDeepSeekLimits, runs, 132);
  EXPECT_LE(plan.end, ExpansionBytes(kDeepSeekLimits, DType::kBF16));
  return plan;
}

TEST(ExpansionPlan, TakesPromptsAndLeavesDecodingRows) {
  EXPECT_EQ(ExpansionOf({{8192, 8192}}).heads_in_pass, 128);
  EXPECT_EQ(ExpansionOf({{1, 4000}, {1, 90}, {3000, 5000}, {900, 900}}).tokens, 3900);
  // A short question about a long document would expand all of that.
  EXPECT_EQ(ExpansionOf({{20, 30000}, {900, 900}}).tokens, 900);
  EXPECT_EQ(ExpansionOf({{1, 4000}, {5, 300}}).tokens, 0);
}

TEST(ExpansionPlan, TakesALongContextInPasses) {
  const ExpansionPlan plan = ExpansionOf({{8192, 128 << 10}});
  EXPECT_EQ(plan.tokens, 8192);
  EXPECT_EQ(plan.heads_in_pass, 4);
}

}  // namespace
}  // namespace chorus::cuda
