// chorus decide: questions about a state, answered by the probabilities of their options' labels.
#pragma once

#include <optional>

#include "tasks/scoring/questions.h"
#include "tasks/scoring/scoring_work.h"

namespace chorus {

// The template that words each question: that of --prompt-template, or ours.
absl::StatusOr<PromptTemplate> CompileWording(const TaskTools& tools);

// Adds the variables with which the chat templates of Qwen, DeepSeek and Granite don't think,
// unless they are there.
inline void TurnThinkingOff(Json& template_variables) {
  for (const char* name : {"enable_thinking", "thinking"}) template_variables.emplace(name, false);
}

class Decider {
 public:
  struct Label {
    std::string text;
    TokenId id = 0;
  };

  // Refuses a bad --questions or --prompt-template.
  static absl::StatusOr<Decider> Create(const TaskTools& tools);

  PreparedWork Prepare(const Row& row) const;

 private:
  Decider(const TaskTools& tools, PromptTemplate wording);

  std::span<const Label> LabelsOf(const Question& question) const;
  absl::StatusOr<Prompt> Word(const Row& row, const Question& question, Json& variables) const;

  const TaskTools* tools_;
  PromptTemplate wording_;
  std::vector<Label> letters_;     // the letters that are single tokens
  std::vector<Label> yes_and_no_;  // "Yes" and "No", if they are single tokens
};

}  // namespace chorus
