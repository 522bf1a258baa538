// Ends a rank that waits too long for the others during MPI's start-up or shutdown, when there are
// no heartbeats. MPI has no timeout for either.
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
  // Starts watching. Also acts on stop signals and --time-limit during a slow start-up.
  explicit RankWatch(const Options& options);

  // Restarts the timeout, once all ranks have been heard from.
  void Renew() { looks_ = 0; }
  // Stops watching, as heartbeats take over or the command needs none.
  void Pause();
  // Watches the shutdown: exits with `code` even if another rank never finishes.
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
