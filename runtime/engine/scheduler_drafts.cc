// The scheduler's part in speculation: when to draft, and how to take a wrong draft back.
#include <algorithm>

#include "runtime/engine/scheduler.h"

namespace chorus {

bool Scheduler::ProposeDrafts() {
  const bool overlaps = options_.micro_batches == 1 && !in_flight_.empty();
  if (overlaps && drafts_in_flight_ > 0) return false;
  int64_t room = std::min(options_.drafts.step_tokens, options_.max_batch_tokens);
  int64_t forced_room = std::min(options_.drafts.forced_step_tokens, options_.max_batch_tokens);
  // Asking the guides takes time, which a step that is half full already cannot win back.
  const bool asks_guides =
      guided_sequences_ > 0 && 2 * std::ssize(running_) <= forced_room * options_.micro_batches;
  if (std::ssize(running_) >= room * options_.micro_batches && !asks_guides) return true;

  int64_t step_rows = 0;
  for (Sequence* sequence : running_) {
    if (sequence->ended || sequence->planned == sequence->end) continue;
    const int32_t unplanned = sequence->known() - sequence->planned;
    if (options_.micro_batches > 1 && sequence->plans_in_flight > 0) continue;
    room -= std::max(unplanned, 1);
    forced_room -= std::max(unplanned, 1);
    ++step_rows;
    if (unplanned > 1 || std::ssize(sequence->tokens) == sequence->prompt_length) continue;
    if (options_.recurrent && draft_rows_.size() >= free_rollback_states_.size()) continue;
    if (sequence->text_index == nullptr) sequence->text_index = std::make_unique<TextIndex>();
    drafting_.push_back(sequence);
    draft_rows_.push_back({sequence->tokens, sequence->text_index.get(),
                           sequence->end - sequence->known(), &sequence->draft});
    if (asks_guides && sequence->request.guide != nullptr)
      draft_rows_.back().forced = sequence->request.guide->ForcedTokens(sequence->generated());
    sequence->draft_is_forced = !draft_rows_.back().forced.empty();
  }
  if (!drafter_.Propose(draft_rows_, room, forced_room, step_rows) || !overlaps) return true;
  // A draft must follow the very last token, which is still on the device.
  for (Sequence* sequence : drafting_) sequence->draft.clear();
  return false;
}

int32_t Scheduler::FitDraft(Sequence& sequence, StepPlan& plan) {
  int32_t count = std::min(static_cast<int32_t>(sequence.draft.size()), Budget(plan) - 1);
  if (options_.recurrent && free_rollback_states_.empty()) count = 0;
  // A guess is never worth a preemption.
  const int32_t first = sequence.planned + 1;
  count = cache_.Grow(sequence.held, sequence.seat, first + count, SpareBlocks(), plan) - first;
  sequence.draft.resize(count);
  if (count == 0) return 0;
  if (options_.recurrent) {
    sequence.rollback_state = free_rollback_states_.back();
    free_rollback_states_.pop_back();
    plan.rollback_saves.push_back({sequence.seat, *sequence.rollback_state});
  }
  ++drafts_in_flight_;
  counts_.drafted_tokens += count;
  return count;
}

void Scheduler::DropUnplannedDrafts() {
  for (Sequence* sequence : drafting_) {
    if (sequence->plans_in_flight == 0) sequence->draft.clear();
  }
  drafting_.clear();
  draft_rows_.clear();
}

// Each result is what the sequence would have got alone, as long as the draft was right up to it.
void Scheduler::CommitDraft(Sequence& sequence, Range positions, const StepResults& results) {
  size_t accepted = 0;
  for (; !sequence.ended; ++accepted) {
    const std::span<const ScoredToken> result = results.row(accepted);
    if (result[0].id != kNoToken) sequence.tokens.push_back(result[0].id);
    sequence.ended = !listener_.OnResult(*sequence.record, /*generated=*/true, result) ||
                     positions.begin + static_cast<int64_t>(accepted) + 1 == sequence.final_end;
    if (accepted == sequence.draft.size() || result[0].id != sequence.draft[accepted]) break;
  }
  if (sequence.draft_is_forced) drafter_.ObserveForced(sequence.draft.size(), accepted);
  counts_.accepted_tokens += static_cast<int64_t>(accepted);
  if (accepted == sequence.draft.size()) {
    FreeRollbackState(sequence);
  } else {
    // Wrong keys are overwritten later. A recurrent state must start again from its copy.
    sequence.next_logits = static_cast<int32_t>(positions.begin + accepted + 1);
    sequence.planned =
        options_.recurrent ? static_cast<int32_t>(positions.begin) : sequence.next_logits;
  }
  sequence.draft.clear();
  --drafts_in_flight_;
}

void Scheduler::RestoreState(Sequence& sequence, StepPlan& plan) {
  if (!sequence.rollback_state) return;
  plan.restores.push_back({sequence.seat, *sequence.rollback_state});
  FreeRollbackState(sequence);
}

void Scheduler::FreeRollbackState(Sequence& sequence) {
  if (sequence.rollback_state) free_rollback_states_.push_back(*sequence.rollback_state);
  sequence.rollback_state.reset();
}

}  // namespace chorus
