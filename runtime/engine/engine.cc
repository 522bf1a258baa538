#include "runtime/engine/engine.h"

#include <algorithm>
#include <ranges>

#include "util/catching.h"
#include "util/status.h"

namespace chorus {
namespace {

void AppendScores(std::span<const ScoredToken> result, int32_t alternatives, TokenScores& scores) {
  if (alternatives < 0) return;
  scores.logprobs.push_back(result[0].logprob);
  if (alternatives == 0) return;
  const std::span<const ScoredToken> listed = result.subspan(1);
  scores.alternatives.emplace_back(listed.begin(),
                                   std::ranges::find(listed, kNoToken, &ScoredToken::id));
}

}  // namespace

Engine::Engine(const SchedulerOptions& options, Executor& executor, const Tokenizer& tokenizer,
               Deliver deliver, Stream stream)
    : executor_(executor),
      tokenizer_(tokenizer),
      deliver_(std::move(deliver)),
      stream_(std::move(stream)),
      scheduler_(options, *this),
      mask_maker_(executor.mask_words()) {}

void Engine::Add(RequestId id, Request request, StopRules rules, Completion earlier) {
  Active& active = active_[id];
  active.id = id;
  active.rules = std::move(rules);
  active.alternatives = request.alternatives;
  active.streams = request.streams;
  const auto resumed = static_cast<int32_t>(earlier.tokens.size());
  if (resumed > 0) {
    request.generated = earlier.tokens;
    request.scored_prompt_tokens = 0;
    active.earlier_seconds = earlier.seconds;
    active.completion = std::move(earlier);
  }
  active.completion.usage.prompt_tokens = std::ssize(request.prompt);
  if (request.routed_experts) StartRoutes(request, active);
  const auto scored =
      request.scored_prompt_tokens + static_cast<int32_t>(request.candidates.size());
  if (request.max_new_tokens + scored == 0) return Finish(id, FinishReason::kLength);
  // It may well stop before it outgrows the cache, so it runs until then.
  const int64_t room = scheduler_.MaxNewTokens(std::ssize(request.prompt));
  active.limited_by_cache = request.max_new_tokens > room;
  if (active.limited_by_cache) request.max_new_tokens = static_cast<int32_t>(room);
  active.results_left = request.max_new_tokens + scored - resumed;
  if (resumed > 0 && active.results_left <= 0) return FailForLackOfCache(id);
  Schedule(id, std::move(request));
}

void Engine::StartRoutes(Request& request, Active& active) const {
  const auto length = static_cast<int32_t>(request.prompt.size());
  // Only a request that awaits a result is computed, so it scores a token and drops the score.
  if (request.max_new_tokens + request.scored_prompt_tokens == 0 && length > 1) {
    request.scored_prompt_tokens = 1;
    active.alternatives = -1;
  }
  active.routed_tokens =
      length - 1 - request.scored_prompt_tokens + static_cast<int32_t>(request.generated.size());
  // A resumed request keeps the routes with which its tokens were sampled.
  TokenRoutes& routes = active.completion.routes;
  const TokenRoutes empty = executor_.routes()->Empty();
  if (routes.layers != empty.layers || routes.per_layer != empty.per_layer) routes = empty;
}

void Engine::Schedule(RequestId id, Request request) {
  std::optional<absl::Status> status =
      request.guide != nullptr ? request.guide->Prepare({}) : absl::OkStatus();
  if (!status || absl::IsUnavailable(*status)) {
    held_tokens_ += std::ssize(request.prompt);
    held_.emplace(id, std::move(request));
    return;
  }
  if (status->ok()) status = scheduler_.Add(id, std::move(request));
  if (!status->ok()) Fail(id, std::string(status->message()));
}

absl::Status Engine::ScheduleHeld() {
  // With nothing else to do it sleeps, though briefly, as its caller may have new requests.
  const bool only_held =
      active_.size() == held_.size() && executor_.idle() && !executor_.needed_by_cohort();
  std::chrono::milliseconds patience(only_held ? 20 : 0);
  for (auto next = held_.begin(); next != held_.end();) {
    const auto entry = next++;
    std::optional<absl::Status> status = entry->second.guide->Prepare(std::exchange(patience, {}));
    if (!status) continue;
    if (absl::IsUnavailable(*status)) return *std::move(status);
    auto node = held_.extract(entry);
    held_tokens_ -= std::ssize(node.mapped().prompt);
    Schedule(node.key(), std::move(node.mapped()));
  }
  return absl::OkStatus();
}

void Engine::Unschedule(RequestId id) {
  if (const auto node = held_.extract(id)) {
    held_tokens_ -= std::ssize(node.mapped().prompt);
  } else {
    scheduler_.Cancel(id);
  }
}

WorkCounts Engine::counts() const {
  WorkCounts counts = scheduler_.counts();
  counts.masked_steps = masked_steps_;
  counts.mask_wait_microseconds = static_cast<int64_t>(mask_wait_seconds_ * 1e6);
  return counts;
}

const Completion* Engine::SoFar(RequestId id) {
  const auto found = active_.find(id);
  if (found == active_.end()) return nullptr;
  Active& active = found->second;
  active.completion.seconds = active.seconds();
  return &active.completion;
}

bool Engine::Cancel(RequestId id) {
  if (!active_.contains(id)) return false;
  Unschedule(id);
  Finish(id, FinishReason::kInterrupted);
  return true;
}

void Engine::CancelAll() {
  const auto keys = std::views::keys(active_);
  scheduler_.CancelAll();
  held_.clear();
  held_tokens_ = 0;
  for (const RequestId id : std::vector<RequestId>(keys.begin(), keys.end()))
    Finish(id, FinishReason::kInterrupted);
}

bool Engine::IsWaiting(RequestId id) const {
  const auto found = active_.find(id);
  return found != active_.end() && !found->second.since_first_step;
}

bool Engine::TakeBack(RequestId id) {
  if (!IsWaiting(id)) return false;
  Unschedule(id);
  active_.erase(id);
  return true;
}

bool Engine::paused() const {
  return own_steps_ >= step_limit_ && std::ranges::count(own_plans_, true) == 0;
}

void Engine::MakeNextPlan() {
  StepPlan& plan = executor_.next_plan();
  Cohort& cohort = executor_.cohort();
  if (own_steps_ >= step_limit_) {
    plan.Clear();
    cohort.Want(0);
  } else if (cohort.alone()) {
    scheduler_.Plan(plan);
  } else {
    scheduler_.Plan(plan, cohort.EvenShare(scheduler_.WantedTokens()));
    cohort.Want(scheduler_.WantedTokens());
  }
}

absl::Status Engine::Step() {
  RETURN_IF_ERROR(ScheduleHeld());
  bool committed = false;
  while (!executor_.full() && !committed) {
    MakeNextPlan();
    if (executor_.next_plan().tokens.empty() || scheduler_.masks() == 0) {
      ASSIGN_OR_RETURN(const bool submitted, SubmitPlan());
      if (!submitted) break;
    } else {
      committed = scheduler_.masks_await_results();
      RETURN_IF_ERROR(SubmitMaskedPlan());
    }
  }
  if (executor_.idle()) return executor_.RunEmptyStep();
  if (!committed) RETURN_IF_ERROR(CommitOldestPlan());
  EndOverdue();
  return absl::OkStatus();
}

absl::StatusOr<bool> Engine::SubmitPlan() {
  const bool has_tokens = !executor_.next_plan().tokens.empty();
  ASSIGN_OR_RETURN(const bool submitted, executor_.Submit());
  if (submitted) own_plans_.push_back(has_tokens);
  if (has_tokens) ++own_steps_;
  return submitted;
}

// Only the sampling needs the masks, so they are made while the forward pass runs.
absl::Status Engine::SubmitMaskedPlan() {
  const bool awaits_results = scheduler_.masks_await_results();
  if (awaits_results) {
    RETURN_IF_ERROR(SubmitPlan().status());
    while (own_plans_.size() > 1) RETURN_IF_ERROR(CommitOldestPlan());
  }
  mask_maker_.Start(scheduler_.MaskJobs(), scheduler_.masks());
  // Even after an error, the threads must be done with the sequences before anything changes them.
  const absl::Status submitted =
      awaits_results ? absl::OkStatus() : Catching([this] { return SubmitPlan().status(); });
  const Stopwatch wait;
  const absl::StatusOr<std::span<MaskWord>> masks = mask_maker_.Finish();
  mask_wait_seconds_ += wait.seconds();
  ++masked_steps_;
  RETURN_IF_ERROR(submitted);
  return masks.ok() ? executor_.SendMasks(*masks) : masks.status();
}

absl::Status Engine::CommitOldestPlan() {
  ASSIGN_OR_RETURN(const StepResults results, executor_.Collect());
  if (own_plans_.front()) scheduler_.Commit(results);
  own_plans_.pop_front();
  return absl::OkStatus();
}

absl::Status Engine::Dismiss() {
  while (!executor_.idle()) RETURN_IF_ERROR(CommitOldestPlan());
  return executor_.Dismiss();
}

Engine::Record& Engine::OnStart(RequestId id, int32_t cached_tokens) {
  Active& active = active_.at(id);
  const StopRules& rules = active.rules;
  active.since_first_step.emplace();
  if (active.completion.tokens.empty())
    active.completion.usage.cached_prompt_tokens = cached_tokens;
  if (!rules.stop_words.empty()) {
    active.matcher =
        std::make_unique<StopMatcher>(tokenizer_, rules.stop_words, !rules.keep_special_tokens,
                                      rules.continues_text, rules.thinking);
    for (const TokenId token : active.completion.tokens) active.matcher->Append(token);
  }
  if (rules.timeout_seconds > 0) timed_.push_back(id);
  return active;
}

bool Engine::OnResult(Record& record, bool generated, std::span<const ScoredToken> result) {
  const RequestId id = record.id;
  auto& active = static_cast<Active&>(record);
  Completion& completion = active.completion;
  const TokenId token = result[0].id;
  if (token == kNoToken) {
    Fail(id, "the model's logits are not finite; try --dtype bf16 or fp32, or check the weights");
    return false;
  }
  if (active.routed_tokens >= 0)
    executor_.routes()->Extend(scheduler_.BlocksOf(id), ++active.routed_tokens, completion.routes);
  AppendScores(result, active.alternatives,
               generated ? completion.scores : completion.prompt_scores);
  if (generated) {
    completion.tokens.push_back(token);
    ++generated_tokens_;
    if (active.streams) stream_(id, token);
    if (std::ranges::count(active.rules.end_tokens, token) > 0) {
      Finish(id, FinishReason::kEos);
      return false;
    }
    const auto stop = active.matcher ? active.matcher->Append(token) : std::nullopt;
    if (stop && std::ssize(completion.tokens) > active.rules.tokens_before_stop_words) {
      Finish(id, FinishReason::kStop, stop);
      return false;
    }
  }
  if (--active.results_left > 0) return true;
  if (active.limited_by_cache) {
    FailForLackOfCache(id);
  } else {
    Finish(id, FinishReason::kLength);
  }
  return false;
}

void Engine::Fail(RequestId id, std::string error) {
  active_.at(id).completion.error = std::move(error);
  Finish(id, FinishReason::kError);
}

void Engine::FailForLackOfCache(RequestId id) {
  Fail(id, absl::StrCat("the sequence has outgrown the whole cache of ", scheduler_.CacheTokens(),
                        " tokens; raise --kv-cache-buffer-size-gb"));
}

void Engine::Finish(RequestId id, FinishReason reason, std::optional<StopMatch> stop) {
  const auto node = active_.extract(id);
  Active& active = node.mapped();
  Completion& completion = active.completion;
  completion.reason = reason;
  completion.seconds = active.seconds();
  completion.usage.generated_tokens = std::ssize(completion.tokens);
  const size_t shown = completion.tokens.size() - (reason == FinishReason::kEos ? 1 : 0);
  completion.text =
      tokenizer_.Decode(std::span(completion.tokens).first(shown),
                        !active.rules.keep_special_tokens, active.rules.continues_text);
  if (stop) {
    completion.stop_word = active.rules.stop_words[stop->word];
    completion.text.resize(stop->offset);
    if (active.rules.keep_stop_word) completion.text += completion.stop_word;
  }
  deliver_(id, std::move(completion));
}

void Engine::EndOverdue() {
  std::erase_if(timed_, [&](RequestId id) {
    const auto found = active_.find(id);
    if (found == active_.end()) return true;
    const Active& active = found->second;
    if (active.seconds() < active.rules.timeout_seconds) return false;
    scheduler_.Cancel(id);
    Finish(id, FinishReason::kTime);
    return true;
  });
}

}  // namespace chorus
