#include "runtime/engine/mask_maker.h"

#include <xxhash.h>

#include <algorithm>

#include "util/catching.h"
#include "util/status.h"

namespace chorus {
namespace {

// Fewer jobs take no longer than waking a thread for them.
constexpr size_t kJobsPerHelper = 8;
constexpr size_t kMostHelpers = 8;

}  // namespace

void MaskMaker::Start(std::span<const MaskJob> jobs, int32_t masks) {
  static const size_t kOtherCores = std::max(std::thread::hardware_concurrency(), 2U) - 1;
  const size_t helpers = std::min({jobs.size() / kJobsPerHelper, kMostHelpers, kOtherCores});
  while (helpers_.size() < helpers)
    helpers_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
  {
    const std::scoped_lock lock(mutex_);
    jobs_ = jobs;
    next_job_ = 0;
    table_.assign(masks, 0);
    starts_.clear();
    helpers_wanted_ = static_cast<int>(helpers);
  }
  if (helpers > 0) work_arrived_.notify_all();
}

absl::StatusOr<std::span<MaskWord>> MaskMaker::Finish() {
  const absl::Status status = Catching([this] { return RunJobs(scratch_); });
  std::unique_lock lock(mutex_);
  helpers_wanted_ = 0;
  helpers_left_.wait(lock, [this] { return helpers_busy_ == 0; });
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(failure_);
  return std::span(table_);
}

void MaskMaker::Serve(const std::stop_token& stop) {
  std::vector<MaskWord> scratch;
  std::unique_lock lock(mutex_);
  while (work_arrived_.wait(lock, stop, [this] { return helpers_wanted_ > 0; })) {
    --helpers_wanted_;
    ++helpers_busy_;
    lock.unlock();
    const absl::Status status = Catching([&] { return RunJobs(scratch); });
    lock.lock();
    failure_.Update(status);
    if (--helpers_busy_ == 0) helpers_left_.notify_one();
  }
}

absl::Status MaskMaker::RunJobs(std::vector<MaskWord>& scratch) {
  scratch.resize(mask_words_);
  for (size_t index = next_job_++; index < jobs_.size(); index = next_job_++) {
    const MaskJob& job = jobs_[index];
    job.guide->MakeMasks(job.generated, job.draft, scratch,
                         [&](size_t drafted, std::span<const MaskWord> mask) {
                           Store(job.first_mask + static_cast<int32_t>(drafted), mask);
                         });
  }
  return absl::OkStatus();
}

void MaskMaker::Store(int32_t number, std::span<const MaskWord> mask) {
  if (mask.empty()) return;
  const XXH128_hash_t hash = XXH3_128bits(mask.data(), mask.size_bytes());
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] =
      starts_.try_emplace({hash.low64, hash.high64}, static_cast<MaskWord>(table_.size()));
  if (is_new) table_.insert(table_.end(), mask.begin(), mask.end());
  table_[number] = entry->second;
}

}  // namespace chorus
