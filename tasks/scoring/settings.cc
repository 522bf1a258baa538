#include "tasks/scoring/settings.h"

#include <algorithm>

#include "tasks/generate/row_settings.h"

namespace chorus {

int AlternativesShown(TaskKind kind, const TaskOptions& options) {
  constexpr int kForEachToken = 5;
  const bool per_token = kind == wire::kScore && options.scoring.per_token;
  return options.sampling.top_n_logprobs.value_or(per_token ? kForEachToken : 0);
}

int AlternativesNeeded(TaskKind kind, const TaskOptions& options) {
  if (kind == wire::kDecide) return 0;
  // score tells whether each token was the likeliest.
  const int least = kind == wire::kScore ? 1 : options.scoring.branches;
  return std::max(least, AlternativesShown(kind, options));
}

Json ScoredDistribution(const TaskOptions& options, bool chat, const ModelConfig& config) {
  const absl::StatusOr<RowSettings> settings = SettleRow(options.sampling, chat, options, config);
  if (!settings.ok()) return {};  // each such row reports the error
  const Json all = SettingsToJson(*settings);
  Json kept = {{"greedy", all["greedy"]}};
  // With a top-k of 1 the temperature chooses no token, but it may still scale their scores.
  if (options.sampling.temperature) kept["temperature"] = *options.sampling.temperature;
  for (const std::string_view key : kDistributionKeys) {
    if (const Json* value = FindMember(all, key)) kept[key] = *value;
  }
  return kept;
}

std::vector<TokenId> BranchEnds(const TaskOptions& options, const ModelConfig& config) {
  if (options.sampling.ignore_eos.value_or(false)) return {};
  return options.sampling.termination_id.value_or(config.end_tokens);
}

Json ScoringSettings(TaskKind kind, const TaskOptions& options, const ModelConfig& config) {
  const ScoringOptions& scoring = options.scoring;
  Json settings = {{"command", CommandOf(kind)},
                   {"top_n_logprobs", AlternativesShown(kind, options)}};
  if (kind == wire::kScore) {
    settings.update({{"continuation_column", scoring.continuation_column},
                     {"choices_column", scoring.choices_column},
                     {"per_token", scoring.per_token}});
    // Journals from before these flags lack their keys.
    if (options.sampling.return_log_probs == true) settings["return_log_probs"] = true;
    if (const LogprobsMode mode = ScoredMode(options); mode != LogprobsMode::kRaw) {
      settings.update({{"logprobs_mode", kLogprobsModeNames[static_cast<size_t>(mode)]},
                       {"plain_sampling", ScoredDistribution(options, /*chat=*/false, config)},
                       {"chat_sampling", ScoredDistribution(options, /*chat=*/true, config)}});
    }
  } else if (kind == wire::kLookahead) {
    settings.update({{"branches", scoring.branches},
                     {"depth", scoring.depth},
                     {"termination_id", BranchEnds(options, config)}});
  } else {
    settings.update({{"questions", scoring.questions}, {"prompt_template", scoring.wording_path}});
  }
  return settings;
}

void ApplyScoringSettings(const Json& settings, TaskOptions& options) {
  options.scoring.continuation_column = settings.value("continuation_column", "");
  options.scoring.choices_column = settings.value("choices_column", "");
  options.scoring.per_token = settings.value("per_token", false);
  options.sampling.return_log_probs = settings.value("return_log_probs", false);
}

}  // namespace chorus
