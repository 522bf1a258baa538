// chorus score: the log-probability of a text, of a continuation, or of each of several choices.
#pragma once

#include <deque>

#include "launch/scoring/scoring_work.h"

namespace chorus {

PreparedWork PrepareScore(const InputRow& row, const RowTools& tools);

// Which part of the row is scored, in words.
std::string DescribeScored(const InputRow& row, const ScoringOptions& options);

// The output column of a row that has no result: its usual keys, each null.
std::string EmptyScore(const InputRow& row, const Options& options);

// Whether the first row that can be read has choices. Those that cannot be read get its keys.
bool StartsWithChoices(const std::deque<InputRow>& rows, const ScoringOptions& options);

}  // namespace chorus
