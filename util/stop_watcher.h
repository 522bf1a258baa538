// Turns SIGINT, SIGTERM, SIGUSR1, a time limit and the end of the launcher into a call on an
// ordinary thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "util/stopwatch.h"

namespace chorus {

class StopWatcher {
 public:
  // Call it before any thread starts. The signals then wait for a watcher, and interrupt no call.
  static void HoldSignals(bool outlive_closed_pipes);
  // The name of a held signal that has come, or null. It stays pending, so any thread can ask.
  static const char* PendingSignal();

  // `time_limit` is in seconds from the start of the process.
  // `on_stop` is called once, with the cause. If the watcher is still there a few seconds later,
  // `on_overdue` is.
  StopWatcher(std::optional<double> time_limit, bool has_launcher,
              std::function<void(const std::string&)> on_stop, std::function<void()> on_overdue);

 private:
  void Look();
  const char* FindCause();

  const std::optional<double> time_limit_;
  const bool has_launcher_;
  const std::function<void(const std::string&)> on_stop_;
  std::function<void()> on_overdue_;
  Stopwatch since_launcher_seen_;
  std::optional<Stopwatch> since_stop_;
  std::jthread thread_;
};

}  // namespace chorus
