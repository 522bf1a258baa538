// Ends a rank that waits in vain for the others while there are no heartbeats: as MPI starts, and
// as it finishes. MPI has no timeout for either.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <thread>

#include "launch/options/options.h"
#include "util/exit_code.h"
#include "util/stop_watcher.h"

namespace chorus {

// Without a launcher it does nothing.
class RankWatch {
 public:
  // Watches from now on. It also obeys stop signals and --time-limit, if the start outlasts them.
  explicit RankWatch(const Options& options);

  // All ranks have been heard from, so the count starts again.
  void Renew() { looks_ = 0; }
  // Heartbeats take over, or the command needs none.
  void Pause();
  // The command is done, and exits with `code` even if another rank never gets that far.
  void WatchExit(ExitCode code);

 private:
  void Watch(double seconds, ExitCode code, std::string message);

  const double exit_seconds_;
  std::atomic<int64_t> looks_ = 0;
  std::string stop_cause_;
  std::optional<StopWatcher> stop_watcher_;
  std::jthread thread_;
};

}  // namespace chorus
