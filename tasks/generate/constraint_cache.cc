#include "tasks/generate/constraint_cache.h"

#include <algorithm>

#include "util/catching.h"

namespace chorus {
namespace {

// Enough to keep the threads busy, and few enough that their memory, as yet unknown, is small.
constexpr size_t kMostUnfinished = 64;
constexpr size_t kEntryBytes = 1024;

// With two, one slow grammar doesn't hold up the others.
size_t MostThreads() { return std::clamp(std::thread::hardware_concurrency() / 4, 2U, 8U); }

}  // namespace

std::shared_ptr<const FutureConstraint> ConstraintCache::Get(const ConstraintSpec& spec,
                                                             const ReplyFormat* format) {
  std::string key = spec.Key();
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->future;
  }
  Entry& entry = entries_.emplace_back(std::move(key));
  by_key_[entry.key] = std::prev(entries_.end());
  Job& job = jobs_.emplace_back(&entry, spec, format);
  entry.future = std::make_shared<const FutureConstraint>(job.promise.get_future());
  ++compilations_;
  if (threads_.size() < std::min(++unfinished_, MostThreads()))
    threads_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
  job_arrived_.notify_one();
  return entry.future;
}

void ConstraintCache::FailOnlyRequests() {
  const std::scoped_lock lock(mutex_);
  fails_only_requests_ = true;
}

bool ConstraintCache::is_full() {
  const std::scoped_lock lock(mutex_);
  Evict();
  return unfinished_ >= kMostUnfinished || bytes_ > max_bytes_;
}

int64_t ConstraintCache::compilations() const {
  const std::scoped_lock lock(mutex_);
  return compilations_;
}

void ConstraintCache::Serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (job_arrived_.wait(lock, stop, [this] { return !jobs_.empty(); }) &&
         !stop.stop_requested()) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    if (job.entry->future.use_count() == 1) {  // its requests were cancelled
      --unfinished_;
      Forget(*job.entry);
      continue;
    }
    lock.unlock();
    absl::StatusOr<CompiledConstraint> compiled =
        Catching([&] { return CompiledConstraint::Compile(job.spec, job.format, compiler_); });
    lock.lock();
    if (absl::IsUnavailable(compiled.status())) {
      Forget(*job.entry);  // the next attempt may succeed
      if (fails_only_requests_) compiled = absl::InternalError(compiled.status().message());
    } else {
      job.entry->bytes =
          kEntryBytes + job.entry->key.size() + (compiled.ok() ? compiled->bytes() : 0);
      bytes_ += job.entry->bytes;
    }
    --unfinished_;
    job.promise.set_value(std::move(compiled));
    Evict();
  }
}

void ConstraintCache::Evict() {
  for (auto entry = entries_.begin(); entry != entries_.end() && bytes_ > max_bytes_;) {
    if (entry->bytes == 0 || entry->future.use_count() > 1) {
      ++entry;
      continue;
    }
    Forget(*entry++);
  }
}

void ConstraintCache::Forget(const Entry& entry) {
  bytes_ -= entry.bytes;
  entries_.erase(by_key_.extract(entry.key).mapped());
}

}  // namespace chorus
