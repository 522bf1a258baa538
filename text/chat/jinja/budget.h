// The bounds on what a template may use, and the accounts that enforce them during one render.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "text/chat/jinja/error.h"

namespace chorus::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{2} << 20;
inline constexpr int kMaxSyntaxDepth = 200;       // brackets and tags inside each other
inline constexpr int kMaxExpressionHeight = 500;  // `a + b + c` has height 3
inline constexpr int kMaxEvaluationDepth = 2000;  // tags and expressions, through macro calls
inline constexpr int kMaxValueDepth = 256;
inline constexpr int64_t kMaxRangeLength = 100'000;  // as in Jinja's sandbox

// A step is one tag, one operation, one element or kBytesPerStep of text.
inline constexpr size_t kBytesPerStep = 16;
inline constexpr uint64_t kBaseSteps = 20'000'000;
inline constexpr uint64_t kBaseMemoryBytes = uint64_t{128} << 20;

// Both allowances grow with the input, so that a large chat renders and a runaway template on a
// small one stops soon.
inline constexpr uint64_t kStepsPerInputByte = 8;
inline constexpr uint64_t kMemoryPerInputByte = 16;
// Real templates scan the whole chat once for each message.
inline constexpr uint64_t kStepsPerMessagePair = 16;
inline constexpr uint64_t kMaxPairedMessages = 16'384;

class Budget {
 public:
  void Grant(uint64_t steps, uint64_t memory_bytes) {
    steps_left_ += steps;
    memory_left_ += memory_bytes;
  }

  void Spend(uint64_t steps) {
    if (steps > steps_left_) FailLimit("the template takes too many steps for an input this size");
    steps_left_ -= steps;
  }

  void SpendOnText(size_t bytes) { Spend(1 + bytes / kBytesPerStep); }

  // Fails unless `count` things of `bytes_each` would fit.
  void RequireMemory(uint64_t count, uint64_t bytes_each) const {
    if (bytes_each > 0 && count > memory_left_ / bytes_each) {
      FailLimit("the template takes too much memory for an input this size");
    }
  }

 private:
  friend class MemoryCharge;

  uint64_t steps_left_ = kBaseSteps;
  uint64_t memory_left_ = kBaseMemoryBytes;
};

// Memory that counts against a budget for as long as this lives.
class MemoryCharge {
 public:
  explicit MemoryCharge(Budget& budget) : budget_(budget) {}
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;
  ~MemoryCharge() { budget_.memory_left_ += bytes_; }

  void Add(uint64_t bytes) {
    budget_.RequireMemory(bytes, 1);
    budget_.memory_left_ -= bytes;
    bytes_ += bytes;
  }

  Budget& budget() const { return budget_; }

 private:
  Budget& budget_;
  uint64_t bytes_ = 0;
};

// One level of a recursion whose depth is bounded.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) FailTooDeep(limit);
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

  [[noreturn, gnu::noinline]] static void FailTooDeep(int limit) {
    FailLimit("the template nests or recurses more than ", std::to_string(limit), " levels deep");
  }

 private:
  int& depth_;
};

}  // namespace chorus::jinja
