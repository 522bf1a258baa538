// Notices when the main thread is stuck in a call that has no timeout of its own.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <thread>

namespace chorus::cuda {

// NCCL blocks while it connects, and any launch blocks once the queue behind an unfinished
// collective is full.
class Watchdog {
 public:
  using Alarm = std::function<void(std::string_view)>;

  // The time counts while one exists.
  class Guard {
   public:
    explicit Guard(Watchdog& watchdog);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { --watchdog_.guards_; }

   private:
    Watchdog& watchdog_;
  };

  Watchdog(double timeout_seconds, Alarm alarm)
      : timeout_(timeout_seconds), alarm_(std::move(alarm)) {}

  // Until then it costs no thread.
  void Start();
  // The job has failed with `error`. Cleaning up gets a few seconds, and the alarm tells the error.
  void Hurry(std::string_view error);
  // The job goes on after all.
  void Relax() { failed_ = false; }

 private:
  using Clock = std::chrono::steady_clock;

  void Watch(const std::stop_token& stop) const;

  std::chrono::duration<double> timeout_;
  Alarm alarm_;
  std::string error_;  // set only before `failed_` is
  std::atomic<bool> failed_ = false;
  std::atomic<int> guards_ = 0;
  std::atomic<Clock::time_point> last_progress_{};
  std::jthread thread_;
};

}  // namespace chorus::cuda
