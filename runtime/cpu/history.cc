#include "runtime/cpu/history.h"

#include <algorithm>

namespace chorus::cpu {
namespace {

TokenId TokenAt(const Batch& batch, int32_t seat, int32_t position) {
  return batch.cached_ids[batch.CacheSlot(seat, position)];
}

// Of the `count` tokens before `end`.
uint64_t HashRun(const Batch& batch, int32_t seat, int32_t end, int32_t count) {
  uint64_t hash = 0;
  for (int32_t at = end - count; at < end; ++at) hash = MixKey(hash, TokenAt(batch, seat, at));
  return hash;
}

}  // namespace

void History::CatchUp(const Batch& batch, const PlannedToken& first, const LogitsRequest& request) {
  if (first.position < length_) *this = {};
  const int32_t lead = request.sampling.no_repeat_ngram_size - 1;
  for (; length_ < first.position; ++length_) {
    const TokenId id = TokenAt(batch, first.seat, length_);
    if (request.sampling.penalized()) uses_[id] += length_ >= request.prompt_length ? 1 : 0;
    if (lead < 0 || length_ < lead) continue;
    std::vector<TokenId>& followers = followers_[HashRun(batch, first.seat, length_, lead)];
    if (std::ranges::count(followers, id) == 0) followers.push_back(id);
  }
}

void History::BanRepeats(const Batch& batch, const PlannedToken& last, int32_t size,
                         std::span<float> logits) const {
  const int32_t lead = size - 1;
  if (last.position < lead) return;
  const uint64_t ending = HashRun(batch, last.seat, last.position + 1, lead);
  if (const auto earlier = followers_.find(ending); earlier != followers_.end()) {
    for (const TokenId id : earlier->second) logits[id] = kBannedLogit;
  }
  for (int32_t at = std::max(length_, lead); at <= last.position; ++at) {
    if (HashRun(batch, last.seat, at, lead) == ending)
      logits[TokenAt(batch, last.seat, at)] = kBannedLogit;
  }
}

}  // namespace chorus::cpu
