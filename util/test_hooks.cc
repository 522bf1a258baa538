#include "util/test_hooks.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "util/file.h"

namespace chorus {
namespace {

// Read before any thread starts, since MPI's setenv could race with a getenv in StopWatcher.
const char* const kHoldFile = std::getenv("CHORUS_TEST_HOLD");

}  // namespace

TestHold::TestHold() {
  if (int64_t steps = 0; kHoldFile != nullptr && std::ifstream(kHoldFile) >> steps) steps_ = steps;
}

bool TestHold::SuspendsDeadlines() { return kHoldFile != nullptr && PathExists(kHoldFile); }

bool TestHold::IsReleased() {
  if (!marker_.empty()) return !PathExists(marker_);
  marker_ = absl::StrCat(kHoldFile, ".", getpid());
  std::ofstream(marker_).close();
  return false;
}

std::optional<bool> PretendedFastBf16() {
  const std::string_view value = absl::NullSafeStringView(std::getenv("CHORUS_TEST_FAST_BF16"));
  return value.empty() ? std::nullopt : std::optional(value == "1");
}

std::optional<UntriedKernel> ForcedKernel() {
  const std::string_view value = absl::NullSafeStringView(std::getenv("CHORUS_TEST_KERNELS"));
  if (value.empty()) return std::nullopt;
  return value == "last" ? UntriedKernel::kLast : UntriedKernel::kFirst;
}

std::optional<double> TrialSecondsForTests() {
  const char* text = std::getenv("CHORUS_TEST_TRIAL_SECONDS");
  double seconds = 0;
  return text != nullptr && absl::SimpleAtod(text, &seconds) ? std::optional(seconds)
                                                             : std::nullopt;
}

}  // namespace chorus
