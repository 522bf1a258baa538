// Makes a step's token masks on threads of its own, while the model's forward pass runs.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/engine/guide.h"

namespace chorus {

class MaskMaker {
 public:
  explicit MaskMaker(int mask_words) : mask_words_(mask_words) {}

  // Begins on a step that has `masks` of them. Those that no job makes allow every token. The jobs,
  // and what they point to, must stay as they are until Finish returns.
  void Start(std::span<const MaskJob> jobs, int32_t masks);
  // Helps with what is left, and gives the masks as SeatState lays them out, until the next Start.
  // Equal masks, as of all the rows that are inside a string, are stored once.
  absl::StatusOr<std::span<MaskWord>> Finish();

 private:
  void Serve(const std::stop_token& stop);
  absl::Status RunJobs(std::vector<MaskWord>& scratch);
  void Store(int32_t number, std::span<const MaskWord> mask);

  const int mask_words_;
  std::vector<MaskWord> scratch_;  // of the caller's thread
  std::span<const MaskJob> jobs_;
  std::atomic<size_t> next_job_ = 0;

  std::mutex mutex_;
  std::condition_variable_any work_arrived_;
  std::condition_variable helpers_left_;
  int helpers_wanted_ = 0;
  int helpers_busy_ = 0;
  absl::Status failure_;  // of a helper
  std::vector<MaskWord> table_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, MaskWord> starts_;  // by a mask's 128-bit hash
  std::vector<std::jthread> helpers_;  // started as they are needed
};

}  // namespace chorus
