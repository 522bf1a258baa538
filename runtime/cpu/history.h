// What penalties and n-gram bans need to know of a sequence, kept up to date a token at a time so
// that a step's cost does not grow with the sequence.
#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/ops.h"

namespace chorus::cpu {

// It holds the tokens before the current step. Those of the step may be drafts that are taken back,
// so they are read from the batch each time.
class History {
 public:
  // Takes in the seat's tokens before `first`, its first token in the step.
  void CatchUp(const Batch& batch, const PlannedToken& first, const LogitsRequest& request);

  // Calls visit(id, times in the output) for each token up to `last`. A token may come several
  // times, and its counts then add up.
  template <typename Visit>
  void VisitUses(const Batch& batch, const PlannedToken& last, int32_t prompt_length,
                 Visit visit) const {
    for (const auto& [id, times] : uses_) visit(id, times);
    for (int32_t at = length_; at <= last.position; ++at)
      visit(batch.cached_ids[batch.CacheSlot(last.seat, at)], at >= prompt_length ? 1 : 0);
  }

  // Bans each token that, after `last`, would complete a run of `size` that is there already.
  void BanRepeats(const Batch& batch, const PlannedToken& last, int32_t size,
                  std::span<float> logits) const;

 private:
  int32_t length_ = 0;
  absl::flat_hash_map<TokenId, int32_t> uses_;
  // The tokens that have followed each run of `size - 1`, by the run's hash.
  absl::flat_hash_map<uint64_t, std::vector<TokenId>> followers_;
};

}  // namespace chorus::cpu
