// One row of score, lookahead or decide: the requests that it needs, and how they give its answer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "tasks/results.h"
#include "tasks/task_tools.h"

namespace chorus {

// The limit on the prompt tokens of all of a row's requests together, since they wait in memory.
inline constexpr int64_t kMaxTokensOfRow = int64_t{1} << 26;

class ScoringWork {
 public:
  virtual ~ScoringWork() = default;

  // `done` has the completion of each request so far, in order, and none of them has failed. The
  // row is finished when this returns no requests.
  virtual std::vector<Request> NextRequests(std::span<const Completion> done) = 0;
  virtual void SetAnswer(std::span<const Completion> done, wire::Result& result) const = 0;

  Prompt prompt;                  // the first, if the row has several
  int64_t prompt_tokens = 0;      // summed over all of the row's prompts
  bool shows_prompt_ids = false;  // with --return-token-ids; else its answer has the ids
};

// OutOfRange means that the row doesn't fit in the context.
using PreparedWork = absl::StatusOr<std::unique_ptr<ScoringWork>>;

absl::Status CheckTokensOfRow(int64_t tokens);
// OutOfRange unless the context has room for a token after the prompt.
absl::Status CheckRoomAfter(const Prompt& prompt, const TaskTools& tools);

// Gathers the requests for the log-probabilities of given tokens.
class ScoreRequests {
 public:
  ScoreRequests(TaskKind kind, const TaskTools& tools);

  // For the requests that are added from now on; see Request::scores_as_sampled.
  void ScoreAsSampled(const SamplingParams& sampling, LogprobsMode mode);
  // Requests the log-probabilities of `tokens` from index `first` on, which must be above 0. A
  // sequence longer than the context is scored in windows, each with as much context as fits.
  absl::Status Add(std::span<const TokenId> tokens, size_t first);
  // Requests the log-probability of `token` after `context`, which must fit. Consecutive calls with
  // the same context share one request.
  absl::Status AddCandidate(std::span<const TokenId> context, TokenId token);

  std::vector<Request> Take() { return std::exchange(requests_, {}); }
  // The results, in the order in which they were asked for.
  static TokenScores Join(std::span<const Completion> done);

 private:
  absl::Status Push(std::span<const TokenId> prompt, size_t scored);

  size_t context_;
  size_t step_tokens_;
  Request blank_;  // what all of the requests have in common
  int64_t tokens_ = 0;
  std::vector<Request> requests_;
};

}  // namespace chorus
