#include "launch/scoring/settings.h"

#include <algorithm>

namespace chorus {

int AlternativesShown(const Options& options) {
  constexpr int kForEachToken = 5;
  const bool per_token = options.command == Command::kScore && options.scoring.per_token;
  return options.sampling.top_n_logprobs.value_or(per_token ? kForEachToken : 0);
}

int AlternativesNeeded(const Options& options) {
  if (options.command == Command::kDecide) return 0;
  // score tells whether each token was the likeliest.
  const int least = options.command == Command::kScore ? 1 : options.scoring.branches;
  return std::max(least, AlternativesShown(options));
}

std::vector<TokenId> BranchEnds(const Options& options, const ModelConfig& config) {
  if (options.sampling.ignore_eos.value_or(false)) return {};
  return options.sampling.termination_id.value_or(config.end_tokens);
}

Json ScoringSettings(const Options& options, const ModelConfig& config) {
  const ScoringOptions& scoring = options.scoring;
  Json settings = {{"command", NameOf(options.command)},
                   {"top_n_logprobs", AlternativesShown(options)}};
  if (options.command == Command::kScore) {
    settings.update({{"continuation_column", scoring.continuation_column},
                     {"choices_column", scoring.choices_column},
                     {"per_token", scoring.per_token}});

  } else if (options.command == Command::kLookahead) {
    settings.update({{"branches", scoring.branches},
                     {"depth", scoring.depth},
                     {"termination_id", BranchEnds(options, config)}});
  } else {
    settings.update({{"questions", scoring.questions}, {"prompt_template", scoring.wording_path}});
  }
  return settings;
}

void ApplyScoringSettings(const Json& settings, Options& options) {
  options.input.may_have_samples = false;
  options.scoring.continuation_column = settings.value("continuation_column", "");
  options.scoring.choices_column = settings.value("choices_column", "");
  options.scoring.per_token = settings.value("per_token", false);
}

}  // namespace chorus
