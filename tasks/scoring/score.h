// chorus score: the log-probability of a text, of a continuation, or of each of several choices.
#pragma once

#include "tasks/scoring/scoring_work.h"

namespace chorus {

PreparedWork PrepareScore(const Row& row, const TaskTools& tools);

// In words: which part of the row is scored, and by which distribution. `chat` is as in its prompt.
std::string DescribeScored(const Row& row, bool chat, const TaskOptions& options,
                           const ModelConfig& config);

}  // namespace chorus
