// A thread that calls a function every so often, until it is destroyed.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace chorus {

inline std::jthread StartTicker(std::chrono::milliseconds interval, std::function<void()> tick) {
  return std::jthread([interval, tick = std::move(tick)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never_notified;
    std::unique_lock lock(mutex);
    while (!never_notified.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      tick();
    }
  });
}

}  // namespace chorus
