// Turns an input row into what the engine needs, or into the reason why it cannot run.
#pragma once

#include <optional>
#include <string>

#include "launch/generate/row_settings.h"
#include "launch/input/prompt_builder.h"

namespace chorus {

struct PreparedRow {
  // The request for one of its samples. Needs `settings`.
  Request MakeRequest(int sample) const;

  InputRow input;
  Prompt prompt;
  int samples = 1;
  bool own_seed = false;
  bool opens_thinking = false;          // the prompt ends inside the thinking
  std::optional<RowSettings> settings;  // none if it cannot run
  Completion refusal;                   // then each sample's result
};

class RowPreparer {
 public:
  RowPreparer(const Options& options, const ModelConfig& model, int max_sequence_length,
              const PromptBuilder& prompts);

  // Refuses flags that the model or the first rows show to be wrong for the whole job.
  absl::Status CheckFlags(const std::deque<InputRow>& preview) const;

  // Fails only if the row must end the job, which --no-skip-long-prompts asks for.
  absl::StatusOr<PreparedRow> Prepare(InputRow input) const;

 private:
  absl::Status CheckColumnClash(const InputRow& row) const;
  absl::Status CheckModelSettings(const Prompt& prompt) const;
  absl::StatusOr<RowSettings> FitToContext(const Prompt& prompt, RowSettings settings) const;
  absl::StatusOr<RowSettings> Settle(PreparedRow& row) const;
  absl::StatusOr<RowSettings> SettleOpenAiRequest(PreparedRow& row) const;

  const Options& options_;
  const ModelConfig& model_;
  int max_sequence_length_;
  const PromptBuilder& prompts_;
};

}  // namespace chorus
