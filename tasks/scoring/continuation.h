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

  // `text` is what the ids from `first_of_text` on were made from. It has all the scored ones.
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
  // A token may span the join for only some choices, which then pay for more of the prompt. This
  // gives each with all its tokens scored that follow those which all share.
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
  std::optional<std::vector<TokenId>> stripped_ids_;  // of a plain prompt, less its last spaces
  std::optional<std::vector<TokenId>> text_ids_;      // of any other prompt's text
};

}  // namespace chorus
