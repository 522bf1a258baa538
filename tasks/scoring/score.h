// chorus score: the log-probability of a text, of a continuation, or of each of several choices.
#pragma once

#include "tasks/scoring/scoring_work.h"

namespace chorus {

PreparedWork PrepareScore(const Row& row, const TaskTools& tools);

// Which part of the row is scored, in words.
std::string DescribeScored(const Row& row, const ScoringOptions& options);

// Whether the row's result would be a list of choices. `by_default` is the answer for a row that
// has neither choices nor a continuation.
bool IsRowOfChoices(const Row& row, const ScoringOptions& options, bool by_default);

// Whether the first row that can be read has choices.
bool StartsWithChoices(const RowPreview& rows, const ScoringOptions& options);

}  // namespace chorus
