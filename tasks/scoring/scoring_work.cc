#include "tasks/scoring/scoring_work.h"

#include <algorithm>

#include "tasks/scoring/settings.h"
#include "util/status.h"

namespace chorus {

absl::Status CheckTokensOfRow(int64_t tokens) {
  if (tokens <= kMaxTokensOfRow) return absl::OkStatus();
  return Invalid("the row's prompts together have more than the limit of ", kMaxTokensOfRow,
                 " tokens; split it into several rows");
}

absl::Status CheckRoomAfter(const Prompt& prompt, const TaskTools& tools) {
  if (prompt.ids.empty()) return Invalid("the prompt is empty");
  if (std::ssize(prompt.ids) < tools.max_sequence_length) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("the prompt has ", prompt.ids.size(),
                                            " tokens, which leaves no room in the context of ",
                                            tools.max_sequence_length, " (--max-seq-length)"));
}

ScoreRequests::ScoreRequests(TaskKind kind, const TaskTools& tools)
    : context_(tools.max_sequence_length),
      step_tokens_(tools.step_tokens),
      blank_{.alternatives = AlternativesNeeded(kind, tools.options)} {}

void ScoreRequests::ScoreAsSampled(const SamplingParams& sampling, LogprobsMode mode) {
  blank_.sampling = sampling;
  blank_.logprobs_mode = mode;
  blank_.scores_as_sampled = true;
}

absl::Status ScoreRequests::Add(std::span<const TokenId> tokens, size_t first) {
  while (first < tokens.size()) {
    const size_t end = std::min(first + context_, tokens.size());
    // The last token is never an input, so a window has one more than the context.
    const std::span<const TokenId> window = tokens.first(end).last(std::min(end, context_ + 1));
    RETURN_IF_ERROR(end - first > 1 ? Push(window, end - first)
                                    : AddCandidate(window.first(window.size() - 1), window.back()));
    first = end;
  }
  return absl::OkStatus();
}

absl::Status ScoreRequests::AddCandidate(std::span<const TokenId> context, TokenId token) {
  const bool joins_last = !requests_.empty() && !requests_.back().candidates.empty() &&
                          requests_.back().candidates.size() < step_tokens_ &&
                          std::ranges::equal(requests_.back().prompt, context);
  if (!joins_last) RETURN_IF_ERROR(Push(context, 0));
  requests_.back().candidates.push_back(token);
  return absl::OkStatus();
}

absl::Status ScoreRequests::Push(std::span<const TokenId> prompt, size_t scored) {
  RETURN_IF_ERROR(CheckTokensOfRow(tokens_ += std::ssize(prompt)));
  Request& request = requests_.emplace_back(blank_);
  request.prompt.assign(prompt.begin(), prompt.end());
  request.scored_prompt_tokens = static_cast<int32_t>(scored);
  return absl::OkStatus();
}

TokenScores ScoreRequests::Join(std::span<const Completion> done) {
  TokenScores all;
  for (const Completion& completion : done) {
    std::ranges::copy(completion.prompt_scores.logprobs, std::back_inserter(all.logprobs));
    std::ranges::copy(completion.prompt_scores.alternatives, std::back_inserter(all.alternatives));
  }
  return all;
}

}  // namespace chorus
