// Environment variables with which the tests steer a job, so that they depend on neither timing nor
// the processor. See docs/development.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace chorus {

// CHORUS_TEST_HOLD names a file that holds a number of steps. If the file exists when a replica
// starts, the replica pauses after that many. It then creates FILE.PID, and stays paused until the
// test removes that. Meanwhile it obeys the coordinator, so the job can be stopped.
class TestHold {
 public:
  TestHold();

  // While the file exists, --time-limit and --heartbeat-timeout don't expire.
  static bool SuspendsDeadlines();

  std::optional<int64_t> steps() const { return steps_; }
  // To be called again and again while the replica is paused.
  bool IsReleased();

 private:
  std::optional<int64_t> steps_;
  std::filesystem::path marker_;  // empty until the replica has paused
};

// CHORUS_TEST_FAST_BF16 is 1 or 0, and says whether to take this processor for one with fast bf16
// products.
std::optional<bool> PretendedFastBf16();

// CHORUS_TEST_KERNELS is "first" or "last". Each heavy op on a GPU then takes that one of its
// candidates in every step that it can run, with no trial.
enum class UntriedKernel { kFirst, kLast };
std::optional<UntriedKernel> ForcedKernel();

// CHORUS_TEST_TRIAL_SECONDS is the time after which a candidate counts as hanging. With it, the
// trials as a whole have no limit.
std::optional<double> TrialSecondsForTests();

}  // namespace chorus
