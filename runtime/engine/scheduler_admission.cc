// The scheduler's queue: which waiting sequence starts next, and from which cached prefix.
#include <algorithm>
#include <utility>

#include "runtime/engine/job_order.h"
#include "runtime/engine/scheduler.h"

namespace chorus {

// The later they are ordered, the more there are to order.
void Scheduler::OrderArrivals() {
  if (arrivals_.empty() || std::ssize(waiting_) >= options_.max_batch_size) return;
  std::vector<RowToOrder> rows;
  rows.reserve(arrivals_.size());
  for (const Sequence* sequence : arrivals_)
    rows.push_back({sequence->path, options_.long_rows_first ? StepsLeft(*sequence) : 0});
  for (const int32_t index : JobOrder(rows)) {
    waiting_.push_back(arrivals_[index]);
    snapshots_.AddWaiting(SkippablePath(*arrivals_[index]));
  }
  arrivals_.clear();
}

void Scheduler::AdmitWaiting(StepPlan& plan) {
  if (running_.empty()) batch_openings_ = options_.max_batch_size;
  // Those that were passed over keep their claim to a seat, and to blocks.
  int64_t claimed_blocks = 0;
  for (size_t passed_over = 0; Budget(plan) > 0;) {
    const size_t seats =
        std::min<size_t>(free_seats_.size(), options_.static_batches ? batch_openings_ : INT32_MAX);
    if (passed_over >= std::min(waiting_.size(), seats)) {
      if (passed_over == 0) batch_openings_ = 0;
      return;
    }
    Sequence* sequence = waiting_[passed_over];
    const Admission admission = Admit(*sequence, claimed_blocks, plan);
    if (admission == Admission::kNoRoom) return;
    if (admission == Admission::kPassedOver) {
      ++passed_over;
      continue;
    }
    running_.push_back(sequence);
    waiting_.erase(waiting_.begin() + passed_over);
    batch_openings_ = std::max(batch_openings_ - 1, 0);
  }
}

Scheduler::Admission Scheduler::Admit(Sequence& sequence, int64_t& claimed_blocks, StepPlan& plan) {
  const int block_size = options_.block_size;
  const int32_t known = sequence.known();
  const Start start = FindStart(sequence);
  if (start.better_soon) {
    // Its own and its spare one. Without room for them, it would find its prefix evicted.
    claimed_blocks +=
        options_.tables.BlocksFor(known - start.blocks_found * block_size, block_size) +
        options_.tables.count;
    return Admission::kPassedOver;
  }
  // This plan has taken the last snapshots. Their rows come next, and then this one can have one.
  if (!saved_.empty() && snapshots_.AllAwaited()) return Admission::kNoRoom;
  const auto cached = static_cast<int32_t>(matches_.size()) * block_size;
  const int32_t count = known - cached;
  // Alone, it makes do with the chunks that fit. Otherwise it waits for room for whole ones.
  const int32_t chunk = running_.empty() ? 1 : std::min(count, options_.max_batch_tokens);
  if (cache_.NeededToStart(matches_, known, chunk) + SpareBlocks() + claimed_blocks >
      cache_.available()) {
    batch_openings_ = 0;
    return Admission::kNoRoom;
  }
  // A preempted sequence may have outgrown a step, and is then chunked regardless.
  if (!options_.chunked_prefill && count > Budget(plan) && !plan.tokens.empty()) {
    return Admission::kNoRoom;
  }

  snapshots_.RemoveWaiting(SkippablePath(sequence));
  sequence.seat = free_seats_.back();
  free_seats_.pop_back();
  ++admissions_;
  cache_.Start(sequence.held, sequence.seat, sequence.root(), matches_, known, plan);
  plan.SetRules(sequence.seat, sequence.request.biases, sequence.request.bans.tokens);
  if (sequence.request.guide != nullptr) ++guided_sequences_;
  sequence.planned = cached;
  sequence.blocks_seen_before = sequence.started() ? 0 : start.blocks_found;
  if (start.snapshot) {
    plan.restores.push_back({sequence.seat, *start.snapshot});
    snapshots_.Touch(sequence.path[matches_.size() - 1]);
  }
  if (!sequence.started()) {
    waiting_tokens_ -= sequence.prompt_length;
    sequence.record = &listener_.OnStart(sequence.id, cached);
  }
  const int32_t end = cached + std::min(count, Budget(plan));
  PlanTokens(sequence, cache_.Grow(sequence.held, sequence.seat, end, SpareBlocks(), plan) - cached,
             plan);
  return Admission::kAdmitted;
}

Scheduler::Start Scheduler::FindStart(const Sequence& sequence) {
  // A position that needs logits must be computed, even if its keys are cached.
  const int32_t skippable = SharesPrefix(sequence) ? sequence.next_logits : 0;
  cache_.FindPrefix(sequence.root(), std::span(sequence.tokens).first(skippable), matches_);
  if (options_.snapshots == 0) {
    matches_.resize(cache_.MostWithWindows(matches_));
    return {};
  }

  matches_.resize(std::min(matches_.size(), sequence.path.size()));
  Start start{.blocks_found = static_cast<int32_t>(matches_.size())};
  for (; !matches_.empty(); matches_.pop_back()) {
    const auto found = snapshots_.Find(sequence.path[matches_.size() - 1], matches_.back().prefix);
    if (!found || cache_.MostWithWindows(matches_) < matches_.size()) continue;
    start.snapshot = found->snapshot;
    start.better_soon = !found->ready;
    break;
  }
  start.better_soon = start.better_soon || WillBranchFromRunning(sequence, matches_.size());
  return start;
}

// Whether a running sequence has yet to finish a block, past the first `blocks`, that both share.
bool Scheduler::WillBranchFromRunning(const Sequence& sequence, size_t blocks) const {
  const std::span<const Waypoint> path = SkippablePath(sequence);
  return blocks < path.size() &&
         std::ranges::any_of(
             running_,
             [&](const Sequence* other) {
               const size_t next = std::max<size_t>(blocks, other->planned / options_.block_size);
               return !other->ended && next < std::min(path.size(), other->path.size()) &&
                      path[next] == other->path[next];
             });
}

std::span<const Waypoint> Scheduler::SkippablePath(const Sequence& sequence) const {
  if (options_.snapshots == 0 && !cache_.has_windows()) return {};
  return std::span(sequence.path)
      .first(std::min<size_t>(sequence.path.size(), sequence.next_logits / options_.block_size));
}

// How many of the sequence's next `count` tokens come before a point that is worth a snapshot.
std::optional<int32_t> Scheduler::NextBranch(const Sequence& sequence, int32_t count) const {
  const int block_size = options_.block_size;
  const int64_t last =
      std::min<int64_t>(sequence.path.size(), (sequence.planned + count) / block_size);
  for (int32_t blocks = sequence.planned / block_size + 1; blocks <= last; ++blocks) {
    const bool continued =
        sequence.request.will_be_continued && blocks == std::ssize(sequence.path);
    if (continued || blocks == sequence.blocks_seen_before ||
        snapshots_.BranchesWithin(sequence.path, {blocks, blocks + 1})) {
      return blocks * block_size - sequence.planned;
    }
  }
  return std::nullopt;
}

// Preempted sequences stay at the front.
void Scheduler::AdvanceBranches() {
  if (saved_.empty()) return;
  std::ranges::stable_partition(waiting_, [&](const Sequence* sequence) {
    const std::span<const Waypoint> path = SkippablePath(*sequence);
    return sequence->started() || std::ranges::any_of(saved_, [&](const auto& save) {
             return save.first < path.size() && path[save.first] == save.second;
           });
  });
  saved_.clear();
}

void Scheduler::ForgetPast() {
  cache_.Unpublish();
  snapshots_.DropAll();
  drafter_ = Drafter(options_.drafts);
}

}  // namespace chorus
