// The scheduler's use of the cache: which keys sequences share, and when they give blocks up.
#include <algorithm>
#include <utility>

#include "runtime/engine/scheduler.h"

namespace chorus {

// A text that is given counts as a whole, with a candidate as its last token. A response, even one
// that is only scored, is long from the step on that reads a token past the limit.
void Scheduler::ChooseKeys(Sequence& sequence) const {
  const Request& request = sequence.request;
  const bool ends_in_candidate = !request.candidates.empty() && !request.scores_as_sampled;
  const int32_t given = sequence.response_start() + (ends_in_candidate ? 1 : 0);
  const int32_t limit = options_.longest_short_sequence;
  sequence.is_long = std::max(given, sequence.next_logits + 1) > limit;
  sequence.end = sequence.is_long ? sequence.final_end : std::min(sequence.final_end, limit);
  if (!SharesPrefix(sequence)) return;
  sequence.path = WaypointsOf(std::span(sequence.tokens).first(sequence.prompt_length),
                              options_.block_size, sequence.root());
}

// Two sequences that hold the same block have the same tokens up to its end.
int32_t Scheduler::SharedSpans(Sequence& sequence, const Sequence& other) const {
  if (sequence.is_long != other.is_long) return 0;
  const int32_t most = std::min(sequence.planned, other.planned) / kAttentionSpan;
  if (std::exchange(sequence.neighbour, other.id) != other.id) {
    sequence.shared_spans = 0;
    for (int32_t too_many = most + 1; sequence.shared_spans + 1 < too_many;) {
      const int32_t spans = (sequence.shared_spans + too_many) / 2;
      const int32_t index = (spans * kAttentionSpan - 1) / options_.block_size;
      const bool same = sequence.held.blocks[index] == other.held.blocks[index];
      (same ? sequence.shared_spans : too_many) = spans;
    }
  }
  return std::min(sequence.shared_spans, most);
}

// Blocks are shared as soon as they are planned: within a step, every layer writes all its keys
// before any token attends to them.
void Scheduler::PublishBlocks(Sequence& sequence) {
  if (!SharesPrefix(sequence)) return;
  const size_t known = std::min<size_t>(sequence.planned, sequence.tokens.size());
  cache_.Publish(sequence.held, std::span(sequence.tokens).first(known));
}

// Until all that wait now have had their turn, even if the running ones are preempted first.
std::optional<int64_t> Scheduler::SparedUntil(const Sequence& sequence, Range starts) const {
  if (!snapshots_.BranchesWithin(sequence.path, starts)) return std::nullopt;
  return admissions_ + std::ssize(waiting_) + std::ssize(running_);
}

void Scheduler::ReleasePassedBlocks() {
  if (!cache_.has_windows()) return;
  cache_.StopSparing(admissions_);
  for (Sequence* sequence : running_) {
    // It may have to go back to where its draft began.
    if (!sequence->draft.empty()) continue;
    cache_.ReleasePassed(sequence->held, sequence->planned,
                         [&](Range starts) { return SparedUntil(*sequence, starts); });
  }
}

void Scheduler::PreemptYoungest() {
  Unseat(*running_.back());
  WaitInFront(*running_.back());
  running_.pop_back();
  ++counts_.preemptions;
}

// LongRoPE's switch. These go on as preempted sequences do, the oldest first.
void Scheduler::RestartOutgrown() {
  if (options_.longest_short_sequence == INT32_MAX) return;
  for (int64_t i = std::ssize(running_) - 1; i >= 0; --i) {
    Sequence& sequence = *running_[i];
    if (sequence.ended || sequence.plans_in_flight > 0 || sequence.next_logits < sequence.end)
      continue;
    Unseat(sequence);
    ChooseKeys(sequence);
    WaitInFront(sequence);
    running_.erase(running_.begin() + i);
    ++batch_openings_;  // it keeps its place in a static batch
  }
}

void Scheduler::WaitInFront(Sequence& sequence) {
  waiting_.push_front(&sequence);
  snapshots_.AddWaiting(SkippablePath(sequence));
}

void Scheduler::Unseat(Sequence& sequence) {
  PublishBlocks(sequence);
  cache_.ReleaseAll(sequence.held, [&](Range starts) { return SparedUntil(sequence, starts); });
  FreeRollbackState(sequence);
  if (sequence.request.guide != nullptr) --guided_sequences_;
  free_seats_.push_back(std::exchange(sequence.seat, kNoSeat));
}

}  // namespace chorus
