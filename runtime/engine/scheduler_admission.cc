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
    claimed_blocks += CeilDiv(known, block_size) - start.blocks_found + 1;
    return Admission::kPassedOver;
  }
  // This plan has taken the last snapshots. Their rows come next, and then this one can have one.
  if (!saved_.empty() && snapshots_.AllAwaited()) return Admission::kNoRoom;
  const auto cached = static_cast<int32_t>(matches_.size()) * block_size;
  const int64_t needed =
      CeilDiv(known, block_size) -
      std::ranges::count_if(matches_, [&](const auto& match) { return pool_.in_use(match.block); });

  // A spare block for each running sequence keeps a newcomer from being preempted at once.
  if (needed + std::ssize(running_) + claimed_blocks > pool_.available()) {
    batch_openings_ = 0;
    return Admission::kNoRoom;
  }
  // A preempted sequence may have outgrown a step, and is then chunked regardless.
  const int32_t count = known - cached;
  if (!options_.chunked_prefill && count > Budget(plan) && !plan.tokens.empty()) {
    return Admission::kNoRoom;
  }

  snapshots_.RemoveWaiting(SkippablePath(sequence));
  sequence.seat = free_seats_.back();
  free_seats_.pop_back();
  for (const BlockPool::Match& match : matches_) {
    pool_.Retain(match.block);
    AddBlock(sequence, match.block, plan);
  }
  while (std::ssize(sequence.blocks) * block_size < known)
    AddBlock(sequence, pool_.Allocate(), plan);
  plan.SetRules(sequence.seat, sequence.request.biases, sequence.request.bans.tokens);
  if (sequence.request.guide != nullptr) ++guided_sequences_;
  sequence.planned = cached;
  sequence.published_blocks = static_cast<int32_t>(matches_.size());
  sequence.prefix = matches_.empty() ? kEmptyPrefix : matches_.back().prefix;
  sequence.blocks_seen_before = sequence.started() ? 0 : start.blocks_found;
  if (start.snapshot) {
    plan.restores.push_back({sequence.seat, *start.snapshot});
    snapshots_.Touch(sequence.path[matches_.size() - 1]);
  }
  if (!sequence.started()) {
    waiting_tokens_ -= sequence.prompt_length;
    sequence.record = &listener_.OnStart(sequence.id, cached);
  }
  PlanTokens(sequence, std::min(count, Budget(plan)), plan);
  return Admission::kAdmitted;
}

Scheduler::Start Scheduler::FindStart(const Sequence& sequence) {
  const int block_size = options_.block_size;
  // A position that needs logits must be computed, even if its keys are cached.
  matches_.clear();
  for (int32_t at = 0; SharesPrefix(sequence) && at + block_size <= sequence.next_logits;
       at += block_size) {
    const auto match = pool_.Find(matches_.empty() ? kEmptyPrefix : matches_.back().prefix,
                                  std::span(sequence.tokens).subspan(at, block_size));
    if (!match) break;
    matches_.push_back(*match);
  }
  if (options_.snapshots == 0) return {};

  matches_.resize(std::min(matches_.size(), sequence.path.size()));
  Start start{.blocks_found = static_cast<int32_t>(matches_.size())};
  for (; !matches_.empty(); matches_.pop_back()) {
    const auto found = snapshots_.Find(sequence.path[matches_.size() - 1], matches_.back().prefix);
    if (!found) continue;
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
  if (options_.snapshots == 0) return {};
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
        snapshots_.BranchesAt(sequence.path, blocks)) {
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
  pool_.Unpublish();
  snapshots_.DropAll();
  drafter_ = Drafter(options_.drafts);
}

}  // namespace chorus
