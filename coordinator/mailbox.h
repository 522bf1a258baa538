// A queue between threads. It needs no size limit, as the Dispatcher's credit bounds its content.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace chorus::coordinator {

template <typename T>
class Mailbox {
 public:
  void Put(T item) {
    {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    }
    filled_.notify_one();
  }

  // Removes all items, oldest first. If there are none, waits up to `wait` for one.
  std::vector<T> Take(std::chrono::milliseconds wait = {}) {
    std::unique_lock lock(mutex_);
    if (wait.count() > 0) filled_.wait_for(lock, wait, [&] { return !items_.empty(); });
    return std::exchange(items_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<T> items_;
};

}  // namespace chorus::coordinator
