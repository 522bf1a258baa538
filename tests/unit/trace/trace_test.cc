#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "runtime/cpu/cpu_backend.h"
#include "runtime/trace/chrome_format.h"
#include "util/json.h"

namespace chorus::trace {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

constexpr Span kStep{.kind = SpanKind::kStep, .name = "Step", .details = {{{"tokens", 3}}}};
constexpr Span kOp{.name = "Op"};

TEST(ClockMap, FollowsAnOffsetAndADrift) {
  constexpr int64_t kDay = 86'400'000'000'000;
  EXPECT_EQ(ClockMap({kDay, 5})(kDay + 7), 12);
  const ClockMap fast({kDay, 0}, {2 * kDay + kDay / 10'000, kDay});
  EXPECT_EQ(fast(kDay + 10'001), 10'000);
  EXPECT_EQ(fast(2 * kDay + kDay / 10'000), kDay);
  EXPECT_EQ(ClockMap({4, 9}, {4, 9})(6), 11);
}

class RecorderTest : public ::testing::Test {
 protected:
  static void RunSteps(Recorder& recorder, int steps, int ops) {
    for (int step = 0; step < steps; ++step) {
      recorder.Begin(kStep);
      for (int op = 0; op < ops; ++op) {
        recorder.Begin(kOp);
        recorder.End();
      }
      recorder.End();
    }
  }

  std::unique_ptr<Backend> backend_ = *MakeCpuBackend({.threads = 1});
};

TEST_F(RecorderTest, KeepsTheLastQuarterForSteps) {
  Recorder recorder(*backend_, 12);
  RunSteps(recorder, 10, 3);
  std::string kept;
  recorder.ForEachSpan([&](const TimedSpan& timed) { kept += timed.span.name[0]; });
  EXPECT_EQ(kept, "SOOOSOOOSSSS");
  EXPECT_THAT(recorder.steps(), FieldsAre(10, 6, 2));
}

TEST_F(RecorderTest, EndsAnOpenSpanWhenItIsRead) {
  Recorder recorder(*backend_, 100);
  recorder.Begin(kStep);
  const int64_t asked = Now();
  std::vector<bool> covers;
  recorder.ForEachSpan([&](const TimedSpan& timed) {
    covers.push_back(timed.host.begin <= asked && asked <= timed.host.end);
  });
  EXPECT_THAT(covers, ElementsAre(true));
}

TEST_F(RecorderTest, ALargeTraceComesInPiecesThatMakeOneDocument) {
  Recorder recorder(*backend_, 100'000);
  RunSteps(recorder, 300, 99);
  std::string text(kTraceStart);
  int pieces = 0;
  FormatEvents({.name = "a \"name\""}, recorder, [&](std::string_view piece) {
    EXPECT_LT(piece.size(), 1'100'000);
    text += piece;
    ++pieces;
  });
  EXPECT_GT(pieces, 1);
  const absl::StatusOr<Json> trace = ParseJson(text.append(kTraceEnd));
  ASSERT_TRUE(trace.ok()) << trace.status();
  const Json& events = trace->at("traceEvents");
  EXPECT_EQ(events.size(), 2 + 300 * 101);  // two names, and a counter for each step
  EXPECT_EQ(events[0]["args"]["name"], "a \"name\"");
}

}  // namespace
}  // namespace chorus::trace
