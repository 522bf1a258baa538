// The cuBLASLt stand-in against a scalar twin, and against each misuse that it should catch.
#include <cublasLt.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/libraries/self_test/matmul_call.h"

namespace chorus::emulator {
namespace {

using enum DType;
using enum MatmulCall::Operand;

constexpr cublasStatus_t kOk = CUBLAS_STATUS_SUCCESS;
constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

// `partial` is the narrowest type in which partial sums may have been kept.
void ExpectTwinsResult(const MatmulShape& s, const MatmulCall& call, DType partial) {
  const auto a = call.a.Read(), b = call.b.Read(), c = call.c.Read(), d = call.d.Read();
  const auto bias = call.bias.Read();
  for (size_t j = 0; j < s.n; ++j) {
    for (size_t i = 0; i < s.m; ++i) {
      double sum = 0;
      double magnitude = 0;
      for (size_t l = 0; l < s.k; ++l) {
        const double term = double{a[s.transpose_a ? l + i * s.lda() : i + l * s.lda()]} *
                            b[s.transpose_b ? j + l * s.ldb() : l + j * s.ldb()];
        sum += term;
        magnitude += std::abs(term);
      }
      double expected = call.alpha * sum + (s.bias ? bias[i] : 0);
      if (call.beta != 0) expected += call.beta * c[i + j * s.ldc()];
      const double bound = (magnitude + 2) * (s.k + 4) * Roundoff(kF32) +
                           magnitude * Roundoff(partial) + std::abs(expected) * Roundoff(s.output);
      ASSERT_NEAR(d[i + j * s.ldd()], expected, bound) << "row " << i << ", column " << j;
    }
    for (size_t i = s.m; i < s.ldd(); ++i) ASSERT_TRUE(std::isnan(d[i + j * s.ldd()]));
  }
}

MatmulShape ShapeThatWantsWorkspace() {
  for (size_t n = 1; n < 32; ++n) {
    MatmulCall call({.n = n});
    if (call.Choose() == kOk && call.chosen.workspaceSize > 0) return {.n = n};
  }
  ADD_FAILURE() << "no shape wants a workspace";
  return {};
}

TEST(CublasLt, MatchesTheTwinInEveryTypeAndLayout) {
  for (const auto& [input, output] :
       {std::pair{kBF16, kBF16}, {kF16, kF16}, {kBF16, kF32}, {kF16, kF32}, {kF32, kF32}}) {
    for (size_t i = 0; i < 32; ++i) {
      SCOPED_TRACE(testing::Message() << NameOf(input) << " to " << NameOf(output) << ", " << i);
      const MatmulShape shape = {1 + i * 7 % 37, 1 + i % 9,    1 + i * 29 % 101, input, output,
                                 (i & 1) != 0,   (i & 2) != 0, (i & 4) != 0,     i % 3};
      const bool exact_partials = i < 24;
      MatmulCall call(shape);
      call.alpha = -0.75F;
      call.beta = i & 8 ? 0.5F : 0;
      if (exact_partials) {
        call.Prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
      }
      ASSERT_EQ(call.Run(), kOk);
      ExpectTwinsResult(shape, call, exact_partials ? kF32 : output);
    }
  }
}

TEST(CublasLt, BitsDependOnTheShapeAndTheReductionMask) {
  const auto first_columns = [](DType dtype, uint32_t mask) {
    std::set<std::vector<float>> columns;
    for (size_t n = 1; n <= 16; ++n) {
      MatmulCall call({.n = n, .k = 200, .input = dtype, .output = dtype});
      call.Prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, mask);
      EXPECT_EQ(call.Run(), kOk);
      EXPECT_TRUE(mask != 0 || call.chosen.workspaceSize == 0);
      const std::vector<float> d = call.d.Read();
      columns.emplace(d.begin(), d.begin() + MatmulShape{}.m);
    }
    return columns;
  };
  EXPECT_GT(first_columns(kF32, 0).size(), 1);
  EXPECT_GT(first_columns(kBF16, CUBLASLT_REDUCTION_SCHEME_MASK).size(),
            first_columns(kBF16, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE).size());
}

TEST(CublasLt, ReadsCOnlyIfBetaIsNotZero) {
  MatmulCall call;
  call.data[kC] = call.d.at();  // NaN so far.
  ASSERT_EQ(call.Run(), kOk);
  ExpectTwinsResult({}, call, kBF16);
  call.data[kC] = nullptr;
  EXPECT_EQ(call.Run(), kOk);
  call.beta = 1;
  EXPECT_EQ(call.Run(), kInvalid);
}

TEST(CublasLt, AccumulatesInPlace) {
  const MatmulShape shape = {.output = kF32};
  MatmulCall call(shape);
  call.d.Write(call.c.Read());
  call.data[kC] = call.d.at();
  call.beta = 1;
  call.algorithm = nullptr;
  ASSERT_EQ(call.Launch(), kOk);
  ExpectTwinsResult(shape, call, kF32);
  call.Set(kC, CUBLASLT_MATRIX_LAYOUT_LD, int64_t{25});
  EXPECT_EQ(call.Launch(), kInvalid);
}

TEST(CublasLt, AGraphKeepsTheArgumentsOfItsCapture) {
  const MatmulShape shape = {.bias = true};
  MatmulCall call(shape);
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  ASSERT_EQ(call.Choose(), kOk);
  cudaGraphExec_t graph = Capture(stream, [&] { EXPECT_EQ(call.Launch(stream), kOk); });
  EXPECT_TRUE(std::isnan(call.d.Read()[0]));
  call.Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.c.at());
  for (const unsigned seed : {5, 6}) {
    call.b.Write(RandomValues(call.b.Read().size(), kBF16, seed));
    ASSERT_EQ(cudaGraphLaunch(graph, stream), cudaSuccess);
    ExpectTwinsResult(shape, call, kBF16);
  }
  cudaGraphExecDestroy(graph);
  cudaStreamDestroy(stream);
}

TEST(CublasLt, RefusesAttributesOfTheWrongSize) {
  MatmulCall call;
  EXPECT_EQ(call.Set(CUBLASLT_MATMUL_DESC_TRANSA, int64_t{1}), kInvalid);
  EXPECT_EQ(call.Set(kA, CUBLASLT_MATRIX_LAYOUT_LD, int32_t{40}), kInvalid);
  EXPECT_EQ(call.Prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint32_t{0}), kInvalid);
  EXPECT_EQ(call.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, size_t{16}), kInvalid);
}

TEST(CublasLt, RefusesTypesOutsideTheTable) {
  EXPECT_EQ(MatmulCall({.input = kF32, .output = kBF16}).Run(), kUnsupported);
  EXPECT_EQ(MatmulCall({.input = kF16, .output = kBF16}).Run(), kUnsupported);
  for (const MatmulCall::Operand operand : {kB, kC}) {
    MatmulCall call;
    call.Set(operand, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_32F);
    EXPECT_EQ(call.Run(), kUnsupported);
  }
  MatmulCall call({.output = kF32, .bias = true});
  call.Set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_16BF);
  EXPECT_EQ(call.Run(), kUnsupported);
  call.Set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_32F);
  EXPECT_EQ(call.Run(), kOk);
  call.Set(CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16BF);
  EXPECT_EQ(call.Run(), kUnsupported);
}

TEST(CublasLt, RefusesShapesThatDoNotFit) {
  MatmulCall forgot_transpose;
  forgot_transpose.Set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  EXPECT_EQ(forgot_transpose.Run(), kInvalid);
  MatmulCall row_major_stride;
  row_major_stride.Set(kD, CUBLASLT_MATRIX_LAYOUT_LD, int64_t{5});
  EXPECT_EQ(row_major_stride.Run(), kInvalid);
  MatmulCall no_bias;
  no_bias.Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  EXPECT_EQ(no_bias.Run(), kInvalid);
}

TEST(CublasLt, NeedsAndSpoilsItsWorkspace) {
  MatmulCall call(ShapeThatWantsWorkspace());
  ASSERT_EQ(call.Run(), kOk);
  EXPECT_TRUE(std::isnan(call.scratch.Read()[0]));
  call.workspace_bytes = call.chosen.workspaceSize - 1;
  EXPECT_EQ(call.Launch(), kInvalid);
  call.workspace_bytes = call.chosen.workspaceSize;
  call.workspace = call.scratch.at(32);
  EXPECT_EQ(call.Launch(), kInvalid);
  call.workspace = call.scratch.at(64);
  EXPECT_EQ(call.Launch(), kOk);

  call.Prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{0});
  call.workspace = nullptr;
  call.workspace_bytes = 0;
  EXPECT_EQ(call.Run(), kOk);
}

TEST(CublasLtDeathTest, HoldsPointersToThePromisedAlignment) {
  for (const MatmulCall::Operand operand : {kA, kB, kC, kD}) {
    MatmulCall call;
    call.data[operand] = static_cast<char*>(call.data[operand]) + 16;
    EXPECT_DEATH(call.Run(), "is not aligned to the 256 bytes");
    call.Prefer(static_cast<cublasLtMatmulPreferenceAttributes_t>(
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + int{operand}),
                uint32_t{16});
    EXPECT_EQ(call.Run(), kOk);
  }
  MatmulCall call({.bias = true});
  ASSERT_EQ(call.Choose(), kOk);
  call.Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.at(1));
  EXPECT_DEATH(call.Launch(), "the bias is not aligned");
  EXPECT_EQ(call.Run(), kOk);
}

TEST(CublasLtDeathTest, CatchesAnotherProblemsAlgorithm) {
  MatmulCall call;
  EXPECT_DEATH(call.Launch(), "not chosen for these descriptors");
  MatmulCall wider({.n = 6});
  ASSERT_EQ(wider.Choose(), kOk);
  call.chosen = wider.chosen;
  EXPECT_DEATH(call.Launch(), "not chosen for these descriptors");
}

TEST(CublasLtDeathTest, CatchesMisplacedBuffers) {
  MatmulCall call;
  const auto run_with = [&](void*& slot, void* pointer) {
    slot = pointer;
    call.Run();
  };
  alignas(256) static char host[32768];
  EXPECT_DEATH(run_with(call.data[kB], host), "B is not within device memory");
  EXPECT_DEATH(run_with(call.data[kA], call.b.at()), "A is not within device memory");
  EXPECT_DEATH(run_with(call.workspace, host), "the workspace is not within device memory");
  EXPECT_DEATH(run_with(call.data[kD], call.b.at()), "B overlaps D");
  EXPECT_DEATH(run_with(call.data[kD], call.workspace), "D overlaps the workspace");
}

#if CUBLAS_VERSION >= 120900
// This device is not a Hopper, which is the last thing to be judged.
TEST(CublasLt, RefusesFp8ProductsThatBreakItsRules) {
  constexpr int32_t kRows = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  constexpr int32_t kBlocks = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  struct Case {
    const char* reason;
    MatmulShape shape = {.k = 48};
    int32_t a_mode = kRows;
    int32_t b_mode = a_mode;
    size_t scales_at = 0;
    bool fp8 = true;
  };
  for (const Case& wrong : {Case{"compute capability 9.0"},
                            {"multiples of 16 bytes", {.k = 40}},
                            {"multiples of 16 bytes", {.m = 20, .k = 48}},
                            {"only TN", {.k = 48, .transpose_a = false}},
                            {.reason = "differ in their modes", .b_mode = kBlocks},
                            {.reason = "multiples of 4", .a_mode = kBlocks},
                            {.reason = "not aligned", .scales_at = 1},
                            {.reason = "only narrow types", .fp8 = false}}) {
    MatmulCall call(wrong.shape);
    for (const auto operand : {kA, kB}) {
      if (wrong.fp8) call.Set(operand, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_8F_E4M3);
    }
    call.Set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, wrong.a_mode);
    call.Set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, wrong.b_mode);
    call.Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.c.at());
    call.Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.c.at(wrong.scales_at));
    ::testing::internal::CaptureStderr();
    EXPECT_NE(call.Choose(), kOk);
    const std::string printed = ::testing::internal::GetCapturedStderr();
    EXPECT_NE(printed.find(wrong.reason), std::string::npos) << printed;
  }
}
#endif

TEST(CublasLtDeathTest, LetsMatricesInterleave) {
  MatmulCall call({.m = 8, .k = 8, .gap = 8});
  call.Prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{2});
  call.data[kD] = call.b.at(8);
  EXPECT_EQ(call.Run(), kOk);
  call.data[kD] = call.b.at(9);
  EXPECT_DEATH(call.Run(), "B overlaps D");
}

TEST(CublasLtDeathTest, FaultsOnStaleHandlesAndOnWhatItLacks) {
  MatmulCall call;
  EXPECT_DEATH((cublasLtMatmulDescDestroy(call.operation), call.Run()), "destroyed or never made");
  EXPECT_DEATH((cudaSetDevice(1), call.Run()), "belongs to another device");
  EXPECT_DEATH(call.Set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 4), "does not implement");
  EXPECT_DEATH((call.Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU), call.Run()),
               "does not implement");
  EXPECT_DEATH((call.Set(kA, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW), call.Run()),
               "does not implement");
}

}  // namespace
}  // namespace chorus::emulator
