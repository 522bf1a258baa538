// The checks must notice faults, which these tests plant around the CPU back end.
#include "session/self_check/self_check.h"

#include <cmath>

#include "runtime/cpu/cpu_backend.h"
#include "session/self_check/checks.h"
#include "session/self_check/collectives.h"
#include "tests/support/deaf_rank.h"
#include "tests/support/matchers.h"

namespace chorus::doctor {
namespace {

using check::Values;

class FixedResult final : public check::Problem {
 public:
  explicit FixedResult(Values result) : result_(std::move(result)) {}
  std::string Describe() const override { return "Op (2 x 1)"; }

 private:
  WorkLimits Limits() const override { return {}; }
  absl::StatusOr<Values> Run(check::Workbench&) const override { return result_; }

  Values result_;
};

// Writes one value to a padded tensor of 2 x 3, whose stride is 8.
class StrayWrite final : public check::Problem {
 public:
  explicit StrayWrite(int index) : index_(index) {}
  std::string Describe() const override { return ""; }

 private:
  WorkLimits Limits() const override { return {}; }
  absl::StatusOr<Values> Run(check::Workbench& bench) const override {
    bench.NewTensor(2, 3, DType::kF32, layout)->row(0)[index_] = 1;
    return Values();
  }

  int index_;
};

class DoctorTest : public ::testing::Test {
 protected:
  absl::Status Judge(Values result, Values recut, bool deterministic) {
    return RunCheck({.problem = std::make_unique<FixedResult>(std::move(result)),
                     .tolerance = 0.01,
                     .recut = std::make_unique<FixedResult>(std::move(recut)),
                     .expected = {1, 3}},
                    *cpu_, deterministic);
  }

  const std::unique_ptr<Backend> cpu_ = *MakeCpuBackend({});
};

TEST_F(DoctorTest, AWrongValueIsNamedWithItsOperation) {
  EXPECT_OK(Judge({1, 3.03F}, {}, /*deterministic=*/false));
  EXPECT_ERROR(Judge({1, 3.5F}, {}, /*deterministic=*/false),
               "Op (2 x 1): 1 of 2 values are wrong; value 1 is 3.5 instead of 3, an error of 0.5");
  EXPECT_ERROR(Judge({NAN, 3}, {}, /*deterministic=*/false), "value 0 is nan");
}

TEST_F(DoctorTest, DeterministicResultsMayNotMoveByOneBit) {
  EXPECT_OK(Judge({1, 3}, {1, 3}, /*deterministic=*/true));
  EXPECT_ERROR(Judge({1, 3}, {1, std::nextafter(3.0F, 4.0F)}, /*deterministic=*/true),
               "in other batches");
}

TEST_F(DoctorTest, AWriteOutsideATensorsRowsIsNoticed) {
  for (const int index : {0, 2, 8, 10}) EXPECT_OK(StrayWrite(index).Solve(*cpu_));
  for (const int index : {-1, 3, 7, 11, 16}) {
    EXPECT_ERROR(StrayWrite(index).Solve(*cpu_), absl::StrCat("its rows, at byte ", 4 * index));
  }
}

TEST_F(DoctorTest, ARankWithWrongValuesStillMakesEveryCollectiveCall) {
  DeafRank group(0, 2, absl::OkStatus());
  const absl::Status status = CheckCollectives(*cpu_, group);
  EXPECT_TRUE(absl::IsDataLoss(status));
  EXPECT_ERROR(status, "Broadcast (1031 values in fp32, 2 ranks)");
  EXPECT_EQ(group.calls, 7);
}

TEST_F(DoctorTest, ARankThatStopsEarlyAbortsTheJob) {
  DeafRank group(0, 2, absl::InternalError("the link is down"));
  const absl::Status status = CheckBeforeJob(*cpu_, group, {}, DType::kBF16, false);
  EXPECT_TRUE(absl::IsAborted(status));
  EXPECT_ERROR(status, "the link is down; run chorus doctor");
}

TEST_F(DoctorTest, TheSelfCheckTakesAnyHeadSizeThatAModelMayHave) {
  const auto alone = MakeSoloCommunicator();
  const auto check_heads_of = [&](int head_dim) {
    const AttentionConfig attention{.heads = 6, .kv_heads = 2, .head_dim = head_dim};
    return CheckBeforeJob(*cpu_, *alone, {.layers = {{.blocks = {{attention}}}}}, DType::kBF16,
                          /*deterministic=*/true);
  };
  for (const int head_dim : {1, 7, 576}) EXPECT_OK(check_heads_of(head_dim));
  EXPECT_EQ(check_heads_of(578).message(), "head_dim is 578, above the limit of 576");
}

}  // namespace
}  // namespace chorus::doctor
