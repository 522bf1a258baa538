// How a model's makers suggest generating a chat's reply, from its generation_config.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "text/token.h"
#include "util/json.h"

namespace chorus {

struct SuggestedSampling {
  bool sample = false;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;

  // These hold for a greedy reply too.
  std::optional<double> repetition_penalty;
  std::optional<int> no_repeat_ngram_size;
  std::optional<int> max_new_tokens;
  std::optional<int> min_new_tokens;
  std::optional<int> max_length;  // these two count the prompt, and yield to the two above
  std::optional<int> min_length;
  std::optional<std::vector<std::string>> stop_words;
  std::optional<std::vector<TokenId>> suppress_tokens;
  std::vector<TokenId> begin_suppress_tokens;

  // A setting that is bad, or that chorus cannot follow. It spoils only chats.
  absl::Status refusal;
};

SuggestedSampling ReadSuggestedSampling(const Json& settings, int vocab_size);

}  // namespace chorus
