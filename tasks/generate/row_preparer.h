// Turns an input row into what the engine needs, or into the reason why it cannot run.
#pragma once

#include <optional>

#include "tasks/generate/reply_plan.h"
#include "tasks/generate/row_settings.h"
#include "tasks/row_packer.h"

namespace chorus {

struct PreparedRow {
  // The request for one of its samples. Needs `settings`.
  Request MakeRequest(int sample) const;
  // Whether a request's response needs them, if only to name the tokens that it has scored.
  bool shows_prompt_ids() const {
    return options.token_ids() || options.has_prompt_logprobs() ||
           (options.echo() && options.has_logprobs());
  }

  Row input;  // without its columns
  wire::RequestOptions options;
  Prompt prompt;
  bool own_seed = false;
  bool routed_experts = false;
  ReplyPlan reply;
  std::optional<RowSettings> settings;  // none if the row cannot run
  Completion refusal;                   // in that case, the result of each sample
};

class RowPreparer {
 public:
  explicit RowPreparer(const TaskTools& tools)
      : tools_(tools), options_(tools.options), model_(tools.config) {}

  // Refuses sampling flags that the model or the first rows show to be wrong for the whole job.
  absl::Status CheckFlags(const RowPreview& preview) const;

  // `kind` is kGenerate or kOpenAi. Fails only if the row must end the job, which
  // --no-skip-long-prompts asks for.
  absl::StatusOr<PreparedRow> Prepare(TaskKind kind, const wire::Row& packed) const;

 private:
  absl::Status CheckModelSettings(const Prompt& prompt) const;
  absl::StatusOr<RowSettings> FitToContext(const PreparedRow& row, RowSettings settings) const;
  // Builds the prompt, and resolves the row's sampling settings.
  absl::StatusOr<RowSettings> Settle(TaskKind kind, const wire::Row& packed,
                                     PreparedRow& row) const;

  const TaskTools& tools_;
  const TaskOptions& options_;
  const ModelConfig& model_;
};

}  // namespace chorus
