// One row of score, lookahead or decide: the logits that it asks for, and what it makes of them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "tasks/results.h"
#include "tasks/task_tools.h"

namespace chorus {

// Of all a row's requests together, which wait in memory.
inline constexpr int64_t kMaxTokensOfRow = int64_t{1} << 26;

class ScoringWork {
 public:
  virtual ~ScoringWork() = default;

  // `done` has the completion of each request so far, in order, and none of them has failed.
  // The row is finished when this gives no more.
  virtual std::vector<Request> NextRequests(std::span<const Completion> done) = 0;
  virtual void SetAnswer(std::span<const Completion> done, wire::Result& result) const = 0;

  Prompt prompt;                  // the first, if it has several
  int64_t prompt_tokens = 0;      // of them all
  bool shows_prompt_ids = false;  // with --return-token-ids; else its answer has the ids
};

// OutOfRange is a row that doesn't fit in the context.
using PreparedWork = absl::StatusOr<std::unique_ptr<ScoringWork>>;

absl::Status CheckTokensOfRow(int64_t tokens);
// OutOfRange unless the context has room for a token after the prompt.
absl::Status CheckRoomAfter(const Prompt& prompt, const TaskTools& tools);

// Gathers the requests for the log-probabilities of given tokens.
class ScoreRequests {
 public:
  ScoreRequests(TaskKind kind, const TaskTools& tools);

  // Asks for those of `tokens` from `first` on, which is above 0. Too many for the context are
  // scored in windows, each after as many tokens as fit.
  absl::Status Add(std::span<const TokenId> tokens, size_t first);
  // Asks for one token after a context that fits. Those that follow each other share its logits.
  absl::Status AddCandidate(std::span<const TokenId> context, TokenId token);

  std::vector<Request> Take() { return std::exchange(requests_, {}); }
  // The results, in the order in which they were asked for.
  static TokenScores Join(std::span<const Completion> done);

 private:
  absl::Status Push(std::span<const TokenId> prompt, size_t scored);

  size_t context_;
  size_t step_tokens_;
  int alternatives_;
  int64_t tokens_ = 0;
  std::vector<Request> requests_;
};

}  // namespace chorus
