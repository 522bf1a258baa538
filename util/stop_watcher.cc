#include "util/stop_watcher.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "util/test_hooks.h"
#include "util/ticker.h"

namespace chorus {
namespace {

// Short, because mpirun kills its ranks one second after a SIGTERM.
constexpr std::chrono::milliseconds kLookInterval(50);
constexpr double kGraceSeconds = 5;
// MPI usually ends a rank a second after its launcher dies, but may fail to notice the death.
constexpr double kSecondsWithoutLauncher = 3;

const pid_t kFirstParent = getppid();
const Stopwatch kSinceStart;

constexpr auto kStopSignals = std::to_array<std::pair<int, const char*>>(
    {{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}});

}  // namespace

void StopWatcher::HoldSignals(bool outlive_closed_pipes) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const auto& [signal, name] : kStopSignals) sigaddset(&signals, signal);
  sigaddset(&signals, SIGXFSZ);  // so that a limit on file size is an error, as a full disk is
  if (outlive_closed_pipes) sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

const char* StopWatcher::PendingSignal() {
  sigset_t pending;
  sigpending(&pending);
  for (const auto& [signal, name] : kStopSignals) {
    if (sigismember(&pending, signal) == 1) return name;
  }
  return nullptr;
}

StopWatcher::StopWatcher(std::optional<double> time_limit, bool has_launcher,
                         std::function<void(const std::string&)> on_stop,
                         std::function<void()> on_overdue)
    : time_limit_(time_limit),
      has_launcher_(has_launcher),
      on_stop_(std::move(on_stop)),
      on_overdue_(std::move(on_overdue)),
      thread_(StartTicker(kLookInterval, [this] { Look(); })) {}

void StopWatcher::Look() {
  if (since_stop_) {
    if (on_overdue_ && since_stop_->seconds() > kGraceSeconds) std::exchange(on_overdue_, {})();
    return;
  }
  const char* cause = FindCause();
  if (cause == nullptr) return;
  since_stop_.emplace();
  on_stop_(cause);
}

const char* StopWatcher::FindCause() {
  if (const char* signal = PendingSignal()) return signal;
  if (time_limit_ && kSinceStart.seconds() >= *time_limit_ && !TestHold::SuspendsDeadlines())
    return "--time-limit";
  if (!has_launcher_ || getppid() == kFirstParent) since_launcher_seen_ = {};
  return since_launcher_seen_.seconds() > kSecondsWithoutLauncher ? "the launcher's end" : nullptr;
}

}  // namespace chorus
