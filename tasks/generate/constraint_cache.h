// Compiles constraints on threads of its own, once for each distinct one.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tasks/generate/compiled_constraint.h"

namespace chorus {

using FutureConstraint = std::shared_future<absl::StatusOr<CompiledConstraint>>;

// Any thread may call it. It starts no thread or process until it is first used.
class ConstraintCache {
 public:
  // Beyond `max_bytes`, it forgets the least recently used constraints that nobody holds.
  ConstraintCache(const Tokenizer& tokenizer, int vocab_size, size_t max_bytes = size_t{1} << 30)
      : compiler_(tokenizer, vocab_size), max_bytes_(max_bytes) {}
  ~ConstraintCache() { compiler_.Abort(); }

  // Returns at once. `format` is as CompiledConstraint::Compile takes it, and outlives the cache.
  std::shared_ptr<const FutureConstraint> Get(const ConstraintSpec& spec,
                                              const ReplyFormat* format);

  // If the compiler cannot run, a job stops, so that it can resume with no error rows. A server has
  // more to lose: after this call, only the requests that need the compiler fail.
  void FailOnlyRequests();

  // Whether further rows should wait: enough is queued, or what rows hold fills the memory.
  bool is_full();
  int64_t compilations() const;

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const FutureConstraint> future;
    size_t bytes = 0;  // 0 until it is compiled
  };
  struct Job {
    Entry* entry;
    ConstraintSpec spec;
    const ReplyFormat* format;
    std::promise<absl::StatusOr<CompiledConstraint>> promise;
  };

  void Serve(const std::stop_token& stop);
  void Evict();
  void Forget(const Entry& entry);

  GrammarCompiler compiler_;
  const size_t max_bytes_;

  mutable std::mutex mutex_;
  std::condition_variable_any job_arrived_;
  std::list<Entry> entries_;  // the least recently used first
  absl::flat_hash_map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::deque<Job> jobs_;
  size_t bytes_ = 0;
  size_t unfinished_ = 0;
  int64_t compilations_ = 0;
  bool fails_only_requests_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace chorus
