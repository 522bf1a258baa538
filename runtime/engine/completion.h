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
};

}  // namespace chorus
