// One rank's part in a job or a server, from joining the other ranks to leaving with them: it
// agrees on each stage's status, passes stop signals to rank 0, and ends all ranks after an error.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "coordinator/network.h"
#include "coordinator/options.h"
#include "util/console.h"
#include "util/exit_code.h"
#include "util/stop_watcher.h"

namespace chorus::coordinator {

class Membership {
 public:
  // These may be called on any thread, until the Membership is destroyed.
  struct Hooks {
    // As in NetworkOptions.
    std::function<void(const std::string& cause)> on_stop_request;
    std::function<int(const wire::Ending&)> on_ending;
    std::function<void(RankReport)> on_report;
    // Optional. This rank is still running some seconds after it was told to stop.
    std::function<void()> on_stop_overdue;
  };

  Membership(CoordinatorOptions options, double wait_timeout_seconds, World& world,
             Console& console, Hooks hooks);
  ~Membership() { console_.ListenToProgress(nullptr); }

  // Collective. Starts the heartbeats, calls `on_connected`, and then watches for stop signals.
  absl::Status Join(std::optional<double> time_limit, const std::function<void()>& on_connected);
  // Collective. All ranks get the first error of any. If they are out of step, they all end.
  absl::Status Agree(const absl::Status& mine);
  // Collective, and the last one. All ranks get rank 0's code.
  ExitCode Leave(ExitCode mine);

  // Runs a lead's steps, and ends every rank if they fail.
  void Lead(absl::FunctionRef<absl::Status()> steps);
  // Ends every rank, unless the status is OK.
  void AbortOnError(const absl::Status& status);
  [[noreturn]] void Fail(std::string_view message);

  bool is_root() const { return world_.all().rank() == 0; }
  Network& network() { return network_; }

 private:
  std::string NamingRank(std::string_view message) const;
  void AbortIfOutOfStep(const absl::Status& status);

  const CoordinatorOptions options_;
  World& world_;
  Console& console_;
  std::function<void()> on_stop_overdue_;
  bool leads_ = false;
  std::atomic<bool> steps_run_ = false;
  Network network_;
  std::optional<StopWatcher> stop_watcher_;
};

}  // namespace chorus::coordinator
