// Decides which tokens are a score's context, and which are scored.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tasks/task_tools.h"

namespace chorus {

struct ScoredSequence {
  std::vector<TokenId> ids;
  size_t first_scored = 0;  // above 0, and below the number of ids

  // `text` is the source of the ids from `first_of_text` on, which include all the scored ids.
  size_t first_of_text = 0;
  std::string text;
};

// A prompt, which may lack its ids, and what follows it.
class ScoreContext {
 public:
  ScoreContext(const Prompt& prompt, const TaskTools& tools) : prompt_(prompt), tools_(tools) {}

  // Scores the prompt itself.
  absl::StatusOr<ScoredSequence> Whole() const;
  absl::StatusOr<ScoredSequence> Continue(const std::string& continuation);
  // The prompt must have its ids.
  absl::StatusOr<ScoredSequence> ContinueByIds(std::span<const TokenId> ids) const;
  // For some choices a token may span the prompt's end, so that their scores cover more of the
  // prompt. To make them comparable, this returns each choice scored from the same position.
  absl::StatusOr<std::vector<ScoredSequence>> FromSharedTokens(
      std::span<const ScoredSequence> choices) const;

 private:
  bool plain() const { return !prompt_.chat && prompt_.text; }
  absl::StatusOr<ScoredSequence> JoinAsText(const std::string& continuation);
  absl::StatusOr<ScoredSequence> JoinAsIds(const std::string& continuation);
  // Puts BOS, or else EOS, before a sequence whose first token is to be scored.
  absl::Status AddStart(ScoredSequence& sequence, bool unless_it_has_one) const;

  const Prompt& prompt_;
  const TaskTools& tools_;
  std::optional<std::vector<TokenId>> stripped_ids_;  // of a plain prompt, less trailing spaces
  std::optional<std::vector<TokenId>> text_ids_;      // of any other prompt's text
};

}  // namespace chorus
