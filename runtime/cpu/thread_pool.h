// Runs the tasks of one loop on several threads, with hand-offs of well under a microsecond.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace chorus::cpu {

// Each thread starts on its own run of consecutive tasks, which keeps its memory streams long, and
// then takes from the ends of its neighbours' runs. A loop waits for tasks and never for threads,
// so a thread that has lost its core delays nothing that it has not begun.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int64_t task, int thread)>;

  // The caller counts as thread 0. Throws std::system_error if a thread cannot start.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(runs_.size()); }

  // Returns when tasks [0, count) are done. One caller at a time; tasks don't call it.
  void Run(int64_t count, Task task);

 private:
  static constexpr size_t kCacheLine = 64;

  struct alignas(kCacheLine) TaskRun {
    std::atomic<uint64_t> bounds = 0;  // next task in the high half, end in the low
  };

  void Stop();
  void Serve(int thread);
  void Drain(int thread);

  std::vector<TaskRun> runs_;
  alignas(kCacheLine) std::atomic<uint32_t> loops_started_ = 0;
  const Task* task_ = nullptr;
  std::atomic<bool> stopping_ = false;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace chorus::cpu
