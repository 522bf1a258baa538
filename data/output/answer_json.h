// The JSON of what each kind of task answers. docs/rows.md and docs/scoring.md describe the keys.
#pragma once

#include <string>

#include "data/output/json_row.h"
#include "tasks/options.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

// Adds the log-probability lists that the job asks for to `meta`, empty if this row has none.
void AddLogprobs(const wire::Generation& made, const TaskOptions& job, const Tokenizer* tokenizer,
                 JsonObjectText& meta);

// Nested lists: [token][layer][expert].
std::string RoutedExpertsJson(const wire::RoutedExperts& routes);

std::string ToolCallsJson(const wire::Generation& made);

std::string ScoreJson(const wire::Score& score, const TaskOptions& job, const Tokenizer& tokenizer);
// The same keys as ScoreJson, each null.
std::string FailedScoreJson(bool has_choices, const TaskOptions& job);

std::string LookaheadJson(const wire::Lookahead& lookahead, const TaskOptions& job,
                          const Tokenizer& tokenizer);

std::string DecisionJson(const wire::Decision& decision, const TaskOptions& job);

}  // namespace chorus
