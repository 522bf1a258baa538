// Resolves one row's generation settings from the flags, its `sampling` and the model's defaults.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/model_config.h"
#include "runtime/engine/engine.h"
#include "tasks/options.h"

namespace chorus {

inline constexpr int kPlainLength = 30;   // as in Megatron
inline constexpr int kChatLength = 4096;  // as in the Hugging Face recipe

// The lists of log-probabilities that a row has.
struct LogprobLists {
  explicit LogprobLists(const SamplingSettings& settings)
      : alternatives(settings.top_n_logprobs.value_or(0)),
        generated(settings.return_log_probs.value_or(alternatives > 0)),
        prompt(generated && !settings.skip_prompt_log_probs.value_or(false)) {}

  // All output rows have the same keys, so a row may ask for less than the flags, but not more.
  absl::Status CheckWithin(const LogprobLists& job) const;

  int alternatives;
  bool generated;
  bool prompt;
};

struct RowSettings {
  int max_new_tokens = 0;
  bool default_length = false;
  int min_new_tokens = 0;
  int max_length = 0;  // this and min_length: from the model, include the prompt, 0 for none
  int min_length = 0;
  std::vector<TokenId> suppressed;
  std::vector<TokenId> suppressed_first;
  std::optional<TokenId> turn_end;  // an end token known only from the chat template
  SamplingParams sampling;
  std::vector<LogitBias> biases;
  std::optional<int> thinking_budget;
  std::shared_ptr<const Constraint> constraint;
  ToolChoice tool_choice;
  bool parallel_tool_calls = true;
  std::vector<std::string> from_model;  // the settings that generation_config.json gave
  uint64_t seed = 0;
  LogprobLists logprobs;
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
  StopRules stop;
  bool split_reasoning = false;
};

// The most tokens that one row may ban.
int MaxBans(const TaskOptions& options, const ModelConfig& model);

// `given` is the flags with the row's `sampling` laid over them.
absl::StatusOr<RowSettings> SettleRow(const SamplingSettings& given, bool chat,
                                      const TaskOptions& options, const ModelConfig& model);

// One line for people, and an object for the run's record.
std::string DescribeSettings(const RowSettings& settings);
Json SettingsToJson(const RowSettings& settings);

}  // namespace chorus
