// The sampling flags, which are also the keys of a row's `sampling`: one table checks both.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runtime/sampling.h"
#include "tasks/constraint.h"
#include "text/token.h"
#include "util/json.h"

namespace chorus {

inline constexpr int kMaxLogitBiases = 1024;

// Holds only values that were given explicitly. SettleRow adds the defaults.
struct SamplingSettings {
  std::optional<int> max_new_tokens;
  std::optional<int> min_new_tokens;
  bool min_holds_stop_words = false;  // stop words too wait for the minimum, as in vLLM
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<int> no_repeat_ngram_size;
  std::optional<std::vector<TokenId>> suppress_tokens;
  std::optional<uint64_t> seed;
  std::optional<int> n;
  std::optional<std::vector<std::string>> stop_words;
  std::optional<bool> keep_stop_words;
  std::optional<std::vector<TokenId>> termination_id;
  std::optional<std::vector<TokenId>> stop_token_ids;
  std::optional<bool> ignore_eos;
  std::optional<bool> return_log_probs;
  std::optional<bool> skip_prompt_log_probs;
  std::optional<int> top_n_logprobs;
  std::optional<LogprobsMode> logprobs_mode;
  std::optional<double> request_timeout;
  std::optional<std::vector<LogitBias>> logit_bias;  // in order of token
  std::optional<int> thinking_budget;
  std::shared_ptr<const Constraint> constraint;
  std::optional<ToolChoice> tool_choice;
  std::optional<bool> parallel_tool_calls;

  std::string column;  // --sampling-column; not a key of a row's `sampling`
};

// The flag of a kFile takes the value itself, or a file that holds it.
enum class SettingKind { kSwitch, kNumber, kWord, kNumbers, kWords, kObject, kFile };

struct SamplingKey {
  std::string_view name;
  SettingKind kind;
  std::string_view help;
  // Stores a value; the error says what was expected.
  absl::Status (*set)(const Json& value, SamplingSettings& settings);
};

std::span<const SamplingKey> SamplingKeys();
// Also by the names that only a row may use. Null if there is none.
const SamplingKey* FindSamplingKey(std::string_view name);

// Lays a row's `sampling` over `settings`. Nulls are skipped, since tables fill gaps with them.
// vLLM's names work too. The row's constraint, of which it may have one, replaces the job's.
// Good keys are applied even if another is bad, so that an error row still has its `n`.
absl::Status ApplyRowSampling(const Json& sampling, SamplingSettings& settings);

}  // namespace chorus
