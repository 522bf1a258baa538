#include "tasks/task_runner.h"

#include "tasks/openai_request.h"
#include "tasks/scoring/settings.h"

namespace chorus {

RequestLimits LimitsFor(TaskKind kind, const TaskOptions& options, const ModelConfig& config) {
  if (IsScoring(kind)) return {.max_alternatives = AlternativesNeeded(kind, options)};
  const int asked = options.sampling.top_n_logprobs.value_or(0);
  return {
      .max_alternatives = kind == wire::kOpenAi ? std::max(asked, kMaxOpenAiAlternatives) : asked,
      .max_bans = MaxBans(options, config),
      .max_biases = kMaxLogitBiases,
      .guides = true,
      .routed_experts = options.response.routed_experts};
}

TaskRunner::TaskRunner(const TaskTools& tools, Session& session, const TaskOutbox& outbox)
    : session_(session), generation_(tools, session, outbox), scoring_(tools, session, outbox) {}

bool TaskRunner::has_room() const {
  // Bounds the memory of a window of long prompts, and the wait for its first step.
  constexpr int64_t kWindowTokens = int64_t{2} << 20;
  const SchedulerOptions& scheduling = session_.setup().sizes.scheduling;
  const Engine& engine = session_.engine();
  if (engine.waiting() > 0 && generation_.has_grammars_enough()) return false;
  return std::cmp_less(engine.waiting(), engine.waiting_tokens() < kWindowTokens
                                             ? WindowRows(scheduling)
                                             : scheduling.max_batch_size);
}

absl::Status TaskRunner::Start(const wire::Task& task, const wire::Row& row) {
  return IsScoring(task.kind()) ? scoring_.Start(task, row) : generation_.Start(task, row);
}

std::optional<int64_t> TaskRunner::TakeBack() {
  const std::optional<int64_t> place = generation_.TakeBack();
  return place ? place : scoring_.TakeBack();
}

void TaskRunner::Interrupt(bool save) {
  generation_.SaveWhenInterrupted(save);
  session_.CancelAll();
}

}  // namespace chorus
