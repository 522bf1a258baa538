// Settings derived from the flags of score, lookahead and decide.
#pragma once

#include <vector>

#include "models/model_config.h"
#include "tasks/options.h"

namespace chorus {

// How many of a position's likeliest tokens a row lists, and how many the engine must find.
int AlternativesShown(TaskKind kind, const TaskOptions& options);
int AlternativesNeeded(TaskKind kind, const TaskOptions& options);

// The tokens that end a branch of lookahead.
std::vector<TokenId> BranchEnds(const TaskOptions& options, const ModelConfig& config);

// The settings that only these commands have, for the run's record.
Json ScoringSettings(TaskKind kind, const TaskOptions& options, const ModelConfig& config);
// Restores the recorded settings that decide an output row's keys. Throws if they are malformed.
void ApplyScoringSettings(const Json& settings, TaskOptions& options);

}  // namespace chorus
