// What a sequence produced, and why it ended.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine/usage.h"
#include "runtime/step_plan.h"

namespace chorus {

// Journals store these by number, so a new one goes last.
enum class FinishReason { kEos, kStop, kLength, kTime, kSkipped, kError, kInterrupted };

inline constexpr std::array<std::string_view, 7> kFinishReasonNames = {
    "eos", "stop", "length", "time", "skipped", "error", "interrupted"};

constexpr std::string_view NameOf(FinishReason reason) {
  return kFinishReasonNames[static_cast<size_t>(reason)];
}

// The log-probabilities of consecutive tokens.
struct TokenScores {
  std::vector<float> logprobs;
  std::vector<std::vector<ScoredToken>> alternatives;  // empty if none were asked for
};

// The experts that a sequence's tokens went to, from its first token on.
struct TokenRoutes {
  int64_t per_token() const { return int64_t{layers} * per_layer; }
  int64_t tokens() const { return experts.empty() ? 0 : std::ssize(experts) / per_token(); }

  int32_t layers = 0;  // only the sparse ones count; 0 if no routes were asked for
  int32_t per_layer = 0;
  std::vector<int16_t> experts;  // [token][layer][per_layer]
};

struct Completion {
  FinishReason reason = FinishReason::kError;
  std::string stop_word;
  std::string error;
  std::vector<TokenId> tokens;
  std::string text;
  TokenScores scores;
  TokenScores prompt_scores;  // then those of the candidates
  Usage usage;
  double seconds = 0;  // from its first step
  TokenRoutes routes;  // of all tokens of the prompt and the response but the last
};

}  // namespace chorus
