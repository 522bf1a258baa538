#include "launch/rank_watch.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launch/terminal.h"
#include "parallel/world.h"
#include "util/test_hooks.h"
#include "util/ticker.h"

namespace chorus {
namespace {

constexpr int kLooksPerSecond = 10;
// On top of the timeout, for what MPI itself takes.
constexpr double kSecondsForMpi = 8;
// Exits are staggered so that one rank prints the error: rank 0, or rank 1 if rank 0 is frozen. The
// launcher then ends the others.
constexpr std::chrono::seconds kTurnToSpeak(2);

[[noreturn]] void LeaveRanks(int rank, ExitCode code, const std::string& message) {
  std::this_thread::sleep_for(std::min(rank, 2) * kTurnToSpeak);
  Terminal(/*speaks=*/true).Alarm(message);
  std::_Exit(code);
}

}  // namespace

RankWatch::RankWatch(const Options& options)
    : exit_seconds_(std::max(options.coordinator.heartbeat_timeout_seconds,
                             60 * options.engine.timeout_minutes)) {
  if (!HasMpiLauncher()) return;
  const double heartbeat = options.coordinator.heartbeat_timeout_seconds;
  const double wait = 60 * options.engine.timeout_minutes;
  const bool by_heartbeat = HasHeartbeats(options.command) && heartbeat < wait;
  const double seconds = by_heartbeat ? heartbeat : wait;
  Watch(seconds, kExitStopped,
        absl::StrCat("not every rank has started within ", seconds, " s, which is the limit of ",
                     by_heartbeat ? "--heartbeat-timeout" : "--distributed-timeout-minutes"));
  // If start-up ends within StopWatcher's grace period, the job handles the stop instead.
  stop_watcher_.emplace(
      options.time_limit, /*has_launcher=*/true,
      [this](const std::string& cause) { stop_cause_ = cause; },
      [this, rank = LauncherRank()] {
        LeaveRanks(rank, kExitStopped,
                   absl::StrCat("stopped by ", stop_cause_, " before every rank had started"));
      });
}

void RankWatch::Pause() {
  stop_watcher_.reset();
  thread_ = {};
}

void RankWatch::WatchExit(ExitCode code) {
  Pause();
  if (!HasMpiLauncher()) return;
  Watch(exit_seconds_, code,
        absl::StrCat("the command is done, but not every rank has ended within ", exit_seconds_,
                     " s"));
}

// Counts timer ticks rather than clock time, so that time spent suspended doesn't count.
void RankWatch::Watch(double seconds, ExitCode code, std::string message) {
  Renew();
  const double most_looks = (seconds + kSecondsForMpi) * kLooksPerSecond;
  thread_ = StartTicker(std::chrono::milliseconds(1000 / kLooksPerSecond),
                        [=, this, rank = LauncherRank(), message = std::move(message)] {
                          if (++looks_ > most_looks && !TestHold::SuspendsDeadlines())
                            LeaveRanks(rank, code, message);
                        });
}

}  // namespace chorus
