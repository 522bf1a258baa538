// The exit codes of the chorus command.
#pragma once

#include <cstdint>

namespace chorus {

enum ExitCode : int {
  kExitComplete = 0,
  kExitFailed = 1,
  kExitUsage = 2,  // nothing was started
  kExitTooManyErrors = 3,
  kExitStopped = 75,  // by a signal, the time limit or a lost rank; the same command goes on
};

// The code of a job that reached the end of its input.
constexpr ExitCode ExitCodeFor(int64_t succeeded, int64_t errors, int64_t max_errors) {
  if (succeeded == 0) return kExitFailed;
  return errors > max_errors ? kExitTooManyErrors : kExitComplete;
}

}  // namespace chorus
