#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "util/status.h"

namespace chorus {
namespace {

// A thousand sequences don't stay in the cache from step to step, so loops ask for them this far
// ahead, and for what they point to half as far.
constexpr size_t kLookAhead = 8;
constexpr size_t kRecordBytes = 192;  // about what a listener reads for a token

void PrefetchBytes(const void* start, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  for (size_t at = 0; at < bytes; at += kLineBytes)
    __builtin_prefetch(static_cast<const char*>(start) + at);
}

}  // namespace

void Scheduler::Sequence::Prefetch() const {
  PrefetchBytes(this, reinterpret_cast<const char*>(&path) - reinterpret_cast<const char*>(this));
}

Scheduler::Scheduler(const SchedulerOptions& options, Listener& listener)
    : options_(options),
      listener_(listener),
      cache_({options.tables, options.max_batch_size, options.block_size, options.blocks,
              options.id_blocks, options.idle_block_allowance}),
      snapshots_(options.snapshots),
      drafter_(options.drafts) {
  for (int32_t state = 0; state < options.rollback_states; ++state)
    free_rollback_states_.push_back(options.snapshots + state);
  for (int32_t seat = options.max_batch_size; seat > 0; --seat) free_seats_.push_back(seat - 1);
}

absl::Status Scheduler::Add(RequestId id, Request request) {
  const auto length = static_cast<int32_t>(request.prompt.size());
  const bool has_candidates = !request.candidates.empty();
  // A last token that is only scored is never computed.
  const bool skips_last =
      request.scored_prompt_tokens > 0 && request.max_new_tokens == 0 && !has_candidates;
  const int32_t computed = length - (skips_last ? 1 : 0);
  if (computed > CacheTokens()) {
    return Invalid("the prompt has ", length, " tokens, and the whole cache holds ", CacheTokens(),
                   "; raise --kv-cache-buffer-size-gb");
  }
  if (!options_.chunked_prefill && computed > options_.max_batch_tokens) {
    return Invalid("the prompt has ", length, " tokens, and a step holds ",
                   options_.max_batch_tokens,
                   "; raise --max-batch-tokens or use --enable-chunked-prefill");
  }
  Sequence& sequence = sequences_[id];
  sequence.id = id;
  sequence.prompt_length = length;
  sequence.next_logits = length - 1 - request.scored_prompt_tokens;
  sequence.final_end = length - 1 + (has_candidates ? 1 : request.max_new_tokens);
  sequence.tokens = std::exchange(request.prompt, {});
  sequence.request = std::move(request);
  // From here on it is like a sequence that was preempted.
  for (const TokenId token : std::exchange(sequence.request.generated, {})) {
    sequence.tokens.push_back(token);
    ++sequence.next_logits;
  }
  ChooseKeys(sequence);
  waiting_tokens_ += length;
  if (sequence.request.is_continuation) {
    WaitInFront(sequence);
  } else {
    arrivals_.push_back(&sequence);
  }
  return absl::OkStatus();
}

void Scheduler::Cancel(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  if (sequence.seat == kNoSeat) {
    if (std::erase(arrivals_, &sequence) == 0) {
      std::erase(waiting_, &sequence);
      snapshots_.RemoveWaiting(SkippablePath(sequence));
    }
    if (!sequence.started()) waiting_tokens_ -= sequence.prompt_length;
    sequences_.erase(id);
    return;
  }
  sequence.ended = true;
  RetireEnded();
}

void Scheduler::CancelAll() {
  for (const Sequence* sequence : waiting_) snapshots_.RemoveWaiting(SkippablePath(*sequence));
  arrivals_.clear();
  waiting_.clear();
  waiting_tokens_ = 0;
  absl::erase_if(sequences_, [](const auto& entry) { return entry.second.seat == kNoSeat; });
  for (Sequence* sequence : running_) sequence->ended = true;
  RetireEnded();
}

// A step has room for as many rows of logits as tokens.
int32_t Scheduler::Budget(const StepPlan& plan) const {
  return step_tokens_ - static_cast<int32_t>(std::max(plan.tokens.size(), plan.logits.size()));
}

int64_t Scheduler::StepsLeft(const Sequence& sequence) const {
  const int32_t planned = sequence.seat == kNoSeat ? 0 : sequence.planned;
  const int32_t known = std::max(sequence.known(), planned);
  return CeilDiv(known - planned, options_.max_batch_tokens) + sequence.final_end - known;
}

bool Scheduler::SpreadsPrompts() const {
  return options_.full_step_tokens > 0 && !options_.static_batches && options_.chunked_prefill;
}

int32_t Scheduler::WantedTokens() const {
  int64_t decoding = 0;
  int64_t prompts = 0;
  for (const Sequence* sequence : running_) {
    if (sequence->ended || sequence->planned == sequence->end) continue;
    const int32_t unplanned = sequence->known() - sequence->planned;
    (unplanned > 1 ? prompts : decoding) += std::max(unplanned, 1);
  }
  // Arrivals queue behind the others.
  for (size_t i = 0; i < std::min(waiting(), free_seats_.size()); ++i) {
    prompts += (i < waiting_.size() ? waiting_[i] : arrivals_[i - waiting_.size()])->known();
  }
  return static_cast<int32_t>(std::min<int64_t>(CeilDiv(decoding, options_.micro_batches) + prompts,
                                                options_.max_batch_tokens));
}

// The step's budget. At the end of a job, even steps keep the arithmetic busy while weights are
// read, where large ones would leave a tail of small ones. No row is made to end later for that.
int32_t Scheduler::Pace() const {
  const int32_t most = options_.max_batch_tokens;
  if (!SpreadsPrompts() || waiting_.empty() || waiting() > free_seats_.size()) return most;
  int64_t tokens = 0;
  int64_t longest_decoding = 0;
  int64_t longest_other = 0;
  for (const Sequence* sequence : running_) {
    if (sequence->ended) continue;
    tokens += sequence->final_end - sequence->planned;
    int64_t& longest = sequence->known() > sequence->planned + 1 ? longest_other : longest_decoding;
    longest = std::max(longest, StepsLeft(*sequence));
  }
  for (const Sequence* sequence : waiting_) {
    tokens += sequence->final_end;
    longest_other = std::max(longest_other, StepsLeft(*sequence));
  }
  if (longest_other >= longest_decoding) return most;
  const int64_t even = CeilDiv(tokens, longest_decoding * options_.micro_batches);
  return static_cast<int32_t>(std::min<int64_t>(
      most, std::max<int64_t>({even, options_.full_step_tokens, std::ssize(running_)})));
}

void Scheduler::Plan(StepPlan& plan, int32_t share) {
  plan.Clear();
  snapshots_.BeginPlan();
  masked_.clear();
  masks_ = 0;
  masks_await_results_ = false;
  if (draining_ && !in_flight_.empty()) return;
  draining_ = false;
  OrderArrivals();
  ReleasePassedBlocks();
  step_tokens_ = Pace();
  if (SpreadsPrompts()) {
    // The running rows' tokens cannot wait, and prompts always get some room beside them.
    const auto rows = static_cast<int32_t>(CeilDiv(std::ssize(running_), options_.micro_batches));
    const int32_t full = options_.full_step_tokens;
    step_tokens_ = std::min(step_tokens_, std::max({share, full, rows + full / 2}));
  }
  if (ProposeDrafts() && ServeRunning(plan)) AdmitWaiting(plan);
  DropUnplannedDrafts();
  AdvanceBranches();
  counts_.computed_tokens += std::ssize(plan.tokens);
  if (!plan.tokens.empty()) in_flight_.back().last_of_plan = true;
}

// Returns false if the cache ran short.
bool Scheduler::ServeRunning(StepPlan& plan) {
  // Blocks that a plan in flight uses cannot be taken away.
  const bool may_preempt = in_flight_.empty();
  const int64_t earlier_preemptions = counts_.preemptions;
  int64_t decode_room = CeilDiv(std::ssize(running_), options_.micro_batches);
  for (size_t i = 0; i < running_.size() && Budget(plan) > 0; ++i) {
    if (i + kLookAhead < running_.size()) {
      running_[i + kLookAhead]->Prefetch();
      __builtin_prefetch(&running_[i + kLookAhead / 2]->held.blocks.back());
    }
    Sequence& sequence = *running_[i];
    if (sequence.ended || sequence.planned == sequence.end) continue;
    // Past its known tokens, a sequence goes on from the one that is being sampled.
    const int32_t known = sequence.known();
    if (options_.micro_batches > 1) {
      if (sequence.planned >= known) continue;
      if (sequence.planned + 1 == known && decode_room-- <= 0) continue;
    }
    int32_t count = std::clamp(known - sequence.planned, 1, Budget(plan));

    HeldBlocks& held = sequence.held;
    if (sequence.planned == int64_t{held.covered} * options_.block_size) {
      if (!cache_.CanGrow(held) && !may_preempt) {
        draining_ = true;
        return false;
      }
      while (sequence.seat != kNoSeat && !cache_.CanGrow(held)) PreemptYoungest();
      if (sequence.seat == kNoSeat) break;
      cache_.Grow(held, sequence.seat, sequence.planned + 1, /*spare_blocks=*/0, plan);
    }
    // A prompt gets its windows' blocks chunk by chunk, so a full cache makes the chunk shorter.
    if (count > 1) {
      count = cache_.Grow(held, sequence.seat, sequence.planned + count, SpareBlocks(), plan) -
              sequence.planned;
    }
    RestoreState(sequence, plan);
    PlanTokens(sequence, sequence.draft.empty() ? count : count + FitDraft(sequence, plan), plan);
  }
  return counts_.preemptions == earlier_preemptions;
}

void Scheduler::PlanTokens(Sequence& sequence, int32_t count, StepPlan& plan) {
  const int block_size = options_.block_size;
  const Request& request = sequence.request;
  const int32_t first_scored = sequence.next_logits;
  // The token before the candidates waits for a step that has room for all of them.
  const int64_t rows = sequence.end - 1 - first_scored + std::ssize(request.candidates);
  if (!request.candidates.empty() && sequence.planned + count == sequence.final_end &&
      std::ssize(plan.logits) + rows > options_.max_batch_tokens) {
    if (--count == 0) return;
  }
  const std::optional<int32_t> branch =
      options_.snapshots > 0 ? NextBranch(sequence, count) : std::nullopt;
  count = branch.value_or(count);
  const size_t first_row = plan.logits.size();
  const int32_t response_start = sequence.response_start();
  // Rope gives all of a prompt the frequencies of its length.
  const int32_t rope_prompt = sequence.is_long
                                  ? std::max(response_start, options_.longest_short_sequence + 1)
                                  : response_start;
  const std::span<const BlockId> blocks = sequence.held.blocks;
  const auto id_at = [&](size_t position) {
    if (position < sequence.tokens.size()) return sequence.tokens[position];
    return sequence.draft.empty() ? kLastSampled
                                  : sequence.draft[position - sequence.tokens.size()];
  };
  int32_t shared_spans =
      plan.tokens.empty() ? 0 : SharedSpans(sequence, *in_flight_.back().sequence);
  for (int32_t position = sequence.planned; position < sequence.planned + count; ++position) {
    if (position == sequence.next_logits) {
      const bool in_prompt = position + 1 < sequence.prompt_length;
      LogitsRequest wanted{.random_stream = request.random_stream,
                           .token_index = static_cast<int32_t>(plan.tokens.size()),
                           .target = in_prompt ? sequence.tokens[position + 1] : kSample,
                           .prompt_length = response_start,
                           .alternatives = request.alternatives,
                           .logprobs_mode = position + 1 < response_start ? LogprobsMode::kRaw
                                                                          : request.logprobs_mode,
                           .sampling = request.sampling};
      if (!in_prompt) {
        wanted.biases = static_cast<int32_t>(request.biases.size());
        wanted.bans = request.bans.CountAfter(position + 1 - sequence.prompt_length);
        if (request.guide != nullptr) wanted.mask = AddMask(sequence, position);
      }
      if (in_prompt || request.candidates.empty()) {
        plan.logits.push_back(wanted);
      } else {
        for (const TokenId candidate : request.candidates) {
          wanted.target = candidate;
          plan.logits.push_back(wanted);
        }
      }
      ++sequence.next_logits;
    }
    plan.tokens.push_back(
        {.id = id_at(position),
         .position = position,
         .seat = sequence.seat,
         .cache_slot = blocks[position / block_size] * block_size + position % block_size,
         .shared_spans = std::exchange(shared_spans, 0),
         .prompt_length = rope_prompt});
  }
  sequence.planned += count;
  ++sequence.plans_in_flight;
  in_flight_.push_back(
      {&sequence, {first_scored, sequence.next_logits}, plan.logits.size() - first_row});
  PublishBlocks(sequence);
  if (!branch) return;
  const Waypoint waypoint = sequence.path[sequence.held.published - 1];
  if (const auto snapshot = snapshots_.Claim(waypoint, sequence.held.prefix)) {
    plan.saves.push_back({sequence.seat, *snapshot});
    saved_.emplace_back(sequence.held.published - 1, waypoint);
  }
}

int32_t Scheduler::AddMask(Sequence& sequence, int32_t position) {
  if (masked_.empty() || masked_.back().first != &sequence) {
    masked_.emplace_back(&sequence, masks_);
    masks_await_results_ |= position >= std::ssize(sequence.tokens);
  }
  return masks_++;
}

std::span<const MaskJob> Scheduler::MaskJobs() {
  mask_jobs_.clear();
  for (const auto& [sequence, first_mask] : masked_) {
    if (sequence->ended) continue;
    mask_jobs_.push_back(
        {sequence->request.guide.get(), sequence->generated(), sequence->draft, first_mask});
  }
  return mask_jobs_;
}

void Scheduler::Commit(const StepResults& results) {
  size_t row = 0;
  for (bool done = false; !done; in_flight_.pop_front()) {
    if (kLookAhead < in_flight_.size()) {
      in_flight_[kLookAhead].sequence->Prefetch();
      const Sequence& soon = *in_flight_[kLookAhead / 2].sequence;
      __builtin_prefetch(&soon.tokens.back());
      PrefetchBytes(soon.record, kRecordBytes);
    }
    const Part& part = in_flight_.front();
    Sequence& sequence = *part.sequence;
    if (sequence.draft.empty()) {
      CommitResults(sequence, part.scored, results.Rows(row, part.rows));
    } else {
      CommitDraft(sequence, part.scored, results.Rows(row, part.rows));
    }
    row += part.rows;
    --sequence.plans_in_flight;
    done = part.last_of_plan;
  }
  RetireEnded();
  RestartOutgrown();
}

void Scheduler::CommitResults(Sequence& sequence, Range positions, const StepResults& results) {
  const size_t candidates = sequence.request.candidates.size();
  size_t row = 0;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const bool in_prompt = position + 1 < sequence.prompt_length;
    const bool generated = !in_prompt && candidates == 0;
    for (size_t left = in_prompt || generated ? 1 : candidates; left > 0; --left) {
      if (sequence.ended) return;
      const std::span<const ScoredToken> result = results.row(row++);
      if (generated && result[0].id != kNoToken) sequence.tokens.push_back(result[0].id);
      const bool goes_on = listener_.OnResult(*sequence.record, generated, result);
      sequence.ended = !goes_on || (position + 1 == sequence.final_end && left == 1);
    }
  }
}

void Scheduler::RetireEnded() {
  std::erase_if(running_, [&](Sequence* sequence) {
    if (!sequence->ended || sequence->plans_in_flight > 0) return false;
    Unseat(*sequence);
    sequences_.erase(RequestId{sequence->id});
    return true;
  });
}

}  // namespace chorus
