#include "runtime/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <random>

namespace chorus::cpu {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAlsoAfterSleeping) {
  std::mt19937 random(8);
  for (const int threads : {1, 2, 11}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 300; ++loop) {
      if (loop == 100) std::this_thread::sleep_for(std::chrono::milliseconds(50));
      std::vector<int> runs(random() % 40);
      pool.Run(std::ssize(runs),
               [&](int64_t task, int thread) { runs[task] += thread < threads ? 1 : 2; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

}  // namespace
}  // namespace chorus::cpu
