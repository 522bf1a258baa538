#include "runtime/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>

#include "parallel/range.h"

namespace chorus::cpu {
namespace {

constexpr int kNeighbours = 8;          // runs that a thread looks at, its own included
constexpr int kSpinsBeforeYield = 500;  // some tens of microseconds
constexpr int kSpinsBeforeSleep = 5000;

void Relax(int64_t spins) {
  if (spins < kSpinsBeforeYield) {
    hwy::Pause();
  } else {
    std::this_thread::yield();
  }
}

// Takes a task from one end of a run; -1 if it is empty.
int64_t Claim(std::atomic<uint64_t>& run, bool from_front) {
  constexpr uint64_t kFrontStep = uint64_t{1} << 32;
  uint64_t bounds = run.load(std::memory_order_relaxed);
  for (;;) {
    const auto next = static_cast<uint32_t>(bounds >> 32);
    const auto end = static_cast<uint32_t>(bounds);
    if (next == end) return -1;
    if (run.compare_exchange_weak(bounds, from_front ? bounds + kFrontStep : bounds - 1,
                                  std::memory_order_acquire, std::memory_order_relaxed)) {
      return from_front ? next : end - 1;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      threads_.emplace_back([this, thread] { Serve(thread); });
    }
  } catch (...) {
    Stop();  // or the threads that did start would be joined for ever
    throw;
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  ++loops_started_;
  loops_started_.notify_all();
}

void ThreadPool::Run(int64_t count, Task task) {
  if (count <= 1 || size() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const Range run = Share(count, thread, size());
    runs_[thread].bounds.store(run.begin << 32 | run.end, std::memory_order_release);
  }
  ++loops_started_;
  loops_started_.notify_all();
  Drain(0);
  for (int64_t spins = 0; unfinished_.load(std::memory_order_acquire) != 0; ++spins) Relax(spins);
}

void ThreadPool::Drain(int thread) {
  int64_t done = 0;
  for (int step = 0; step < std::min(size(), kNeighbours); ++step) {
    std::atomic<uint64_t>& run = runs_[(thread + step) % size()].bounds;
    // A claimed task keeps its loop, and so `task_`, alive until it is counted below.
    for (int64_t task = 0; (task = Claim(run, step == 0)) >= 0; ++done) (*task_)(task, thread);
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

void ThreadPool::Serve(int thread) {
  for (uint32_t seen = 0; !stopping_;) {
    for (int spins = 0; loops_started_.load(std::memory_order_acquire) == seen; ++spins) {
      if (spins < kSpinsBeforeSleep) {
        Relax(spins);
      } else {
        loops_started_.wait(seen);
      }
    }
    seen = loops_started_.load(std::memory_order_acquire);
    Drain(thread);
  }
}

}  // namespace chorus::cpu
