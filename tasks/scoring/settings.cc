#include "tasks/scoring/settings.h"

#include <algorithm>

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
}

}  // namespace chorus
