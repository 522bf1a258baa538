// Settings derived from the flags of score, lookahead and decide.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "models/model_config.h"
#include "tasks/options.h"

namespace chorus {

// How many of a position's likeliest tokens a row lists, and how many the engine must find.
int AlternativesShown(TaskKind kind, const TaskOptions& options);
int AlternativesNeeded(TaskKind kind, const TaskOptions& options);

// The sampling settings that `score` can apply to the tokens that it is given.
inline constexpr auto kDistributionKeys = std::to_array<std::string_view>(
    {"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
     "frequency_penalty", "no_repeat_ngram_size"});

inline LogprobsMode ScoredMode(const TaskOptions& options) {
  return options.sampling.logprobs_mode.value_or(LogprobsMode::kRaw);
}
// Those of them that are in effect for a chat or for a plain prompt, as they would be in generate.
Json ScoredDistribution(const TaskOptions& options, bool chat, const ModelConfig& config);

// The tokens that end a branch of lookahead.
std::vector<TokenId> BranchEnds(const TaskOptions& options, const ModelConfig& config);

// The settings that only these commands have, for the run's record.
Json ScoringSettings(TaskKind kind, const TaskOptions& options, const ModelConfig& config);
// Restores the recorded settings that decide an output row's keys. Throws if they are malformed.
void ApplyScoringSettings(const Json& settings, TaskOptions& options);

}  // namespace chorus
