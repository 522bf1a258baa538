// A lock file that gives one job at a time an output, and records how the last run ended.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "util/console.h"
#include "util/exit_code.h"
#include "util/file.h"

namespace chorus::journal {

struct RunEnding {
  ExitCode code = kExitStopped;
  std::string reason;
};

// What a lock file says.
struct LockState {
  std::string holder;               // "process 12 on node3"
  std::optional<RunEnding> ending;  // none while the holder runs
};

// On one machine an OS file lock decides. Many cluster file systems don't share such locks between
// nodes, or keep those of a dead node. So the holder also renews a lease by rewriting the file
// every second, and a job on another machine takes over a file that has stopped changing.
class Lock {
 public:
  static absl::StatusOr<std::unique_ptr<Lock>> Acquire(const std::filesystem::path& path,
                                                       Console& console);
  // None if there is no lock file. Doesn't wait for a renewal, so it trusts the holder's clock.
  static std::optional<LockState> Inspect(const std::filesystem::path& path);
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  // Unless Release was called, restores the state that Acquire found.
  ~Lock();

  // Call before each write: another job may have taken the lock while this process was frozen.
  absl::Status Check();
  // Records `ending` in the lock file, or deletes the file if none. Only the first call counts.
  void Release(const std::optional<RunEnding>& ending);

 private:
  using Clock = std::chrono::steady_clock;

  Lock(File file, std::optional<RunEnding> found);
  absl::Status Write(File& file, const std::optional<RunEnding>& ending);
  absl::Status Renew(const std::optional<RunEnding>& ending);

  const std::string path_;
  const std::optional<RunEnding> found_;
  const std::string token_;  // tells this holder from any other

  std::mutex mutex_;          // guards the rest
  std::optional<File> held_;  // none once released
  int64_t renewals_ = 0;
  std::atomic<Clock::time_point> renewed_at_;
  std::jthread renewer_;
};

}  // namespace chorus::journal
