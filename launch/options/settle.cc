#include "launch/options/settle.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_replace.h"
#include "data/output_files.h"
#include "tasks/column_names.h"
#include "tasks/inline_values.h"
#include "tasks/prompts/prompt_template.h"
#include "tasks/scoring/decide.h"
#include "tasks/scoring/settings.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::StatusOr<std::string> ReadPromptTemplate(const std::string& given) {
  return Annotate(ReadFlagText("--prompt-template", given), "--prompt-template");
}

absl::Status SettleInput(Options& options) {
  InputOptions& input = options.input;
  PromptOptions& prompt = options.prompt;
  for (const std::string& name :
       {prompt.messages_column, prompt.prompt_column, prompt.prompt_template}) {
    if (!name.empty()) input.wanted_columns.push_back(name);
  }
  if (input.wanted_columns.size() > 1)
    return Invalid("give either --messages-column or --prompt-column or --prompt-template");
  input.token = options.model.token;
  input.output_path = OutputFiles(options.output.path).name;
  input.may_have_samples = !IsScoring(options.command);
  input.may_be_openai_batch =
      input.may_have_samples && input.wanted_columns.empty() && input.prompts.empty();
  if (input.wanted_columns.empty())
    input.wanted_columns.assign(kPromptColumns.begin(), kPromptColumns.end());
  if (prompt.prompt_template.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(prompt.prompt_template_text, ReadPromptTemplate(prompt.prompt_template));
  ASSIGN_OR_RETURN(const PromptTemplate compiled,
                   PromptTemplate::Compile(prompt.prompt_template_text, /*time=*/std::nullopt));
  input.wanted_columns = compiled.names();
  return absl::OkStatus();
}

absl::Status SettleChat(Options& options) {
  PromptOptions& prompt = options.prompt;
  if (prompt.user_turn && prompt.continue_final_message)
    return Invalid("give either --user-turn or --continue-final-message");
  if (prompt.user_turn && prompt.chat == false)
    return Invalid("give either --user-turn or --no-chat");
  if (!prompt.chat &&
      (prompt.system || prompt.user_turn || !prompt.tools.is_null() || options.response.messages)) {
    prompt.chat = true;
  }
  return absl::OkStatus();
}

// `sampling` has the sampling flags that were given.
absl::Status SettleScore(const Json& sampling, Options& options) {
  ScoringOptions& scoring = options.scoring;
  if (!scoring.continuation_column.empty() && !scoring.choices_column.empty())
    return Invalid("give either --continuation-column or --choices-column");
  if (!options.html_path.empty() && !scoring.per_token)
    options.flags.to_repeat.emplace_back("--per-token");
  if (!options.html_path.empty() || options.sampling.top_n_logprobs > 0) scoring.per_token = true;
  if (!options.skip_long_prompts)
    options.notices.emplace_back("--no-skip-long-prompts has no effect, as score skips no row");
  for (const std::string_view key : kDistributionKeys) {
    if (!sampling.contains(key) || ScoredMode(options) != LogprobsMode::kRaw) continue;
    options.notices.push_back(
        absl::StrCat("--", absl::StrReplaceAll(key, {{"_", "-"}}),
                     " has no effect on raw log-probabilities; see --logprobs-mode"));
  }
  return absl::OkStatus();
}

absl::Status SettleDecide(Options& options) {
  ScoringOptions& scoring = options.scoring;
  PromptOptions& prompt = options.prompt;
  prompt.chat = true;
  if (prompt.prompt_column.empty()) prompt.prompt_column = "state";
  TurnThinkingOff(prompt.template_arguments);
  if (!scoring.questions_path.empty()) {
    ASSIGN_OR_RETURN(scoring.questions,
                     Annotate(ReadJsonObject(scoring.questions_path), "--questions"));
  }
  if (!scoring.wording_path.empty()) {
    ASSIGN_OR_RETURN(scoring.wording, ReadPromptTemplate(scoring.wording_path));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SettleConvert(Options& options) {
  options.model.needs_tokenizer = !options.model.tokenizer.empty();
  const bool from_megatron = !options.model.megatron_path.empty();
  if (!from_megatron && options.model.name.empty()) {
    return Invalid("chorus convert needs --model or --megatron-model-path");
  }
  if (options.convert.output.empty() || options.convert.output == "-") {
    return Invalid("chorus convert needs a folder as --output");
  }
  std::optional<CheckpointFormat>& to = options.convert.to;
  if (!to) to = from_megatron ? CheckpointFormat::kHuggingFace : CheckpointFormat::kMegatron;
  const ParallelSizes& sizes = options.convert.parallel;
  if (to == CheckpointFormat::kHuggingFace &&
      std::max({sizes.tensor, sizes.pipeline, sizes.expert, sizes.expert_tensor}) > 1) {
    return Invalid("--tp, --pp, --ep and --etp are the output's sizes, and need --to megatron");
  }
  return absl::OkStatus();
}

absl::Status SettleRun(const Json& sampling, Options& options) {
  options.response.transcript =
      options.command == Command::kGenerate && options.output.path.empty();
  // A job without a journal writes rows in order, and a long one that goes first holds up the rest.
  options.engine.scheduling.long_rows_first =
      options.command == Command::kServe || IsFileOutput(options.output.path);
  if (options.command == Command::kScore) RETURN_IF_ERROR(SettleScore(sampling, options));
  if (options.command == Command::kDecide) RETURN_IF_ERROR(SettleDecide(options));
  RETURN_IF_ERROR(SettleInput(options));
  if (const char* key = std::getenv("CHORUS_API_KEY"); key && options.serve.http.api_key.empty())
    options.serve.http.api_key = key;
  if (options.engine.bf16_products == true && options.model.dtype != DType::kBF16)
    return Invalid("--bf16-products needs --dtype bf16");
  if (options.output.private_repo && options.output.push_to_hub.empty())
    options.notices.push_back(absl::StrCat(*options.output.private_repo ? "--private" : "--public",
                                           " has no effect without --push-to-hub"));
  if (options.model.random_weights)
    options.notices.emplace_back("with --random-weights, the results mean nothing");
  if (options.trace.limit && options.trace.path.empty())
    options.notices.emplace_back("--trace-limit has no effect without --trace");
  RETURN_IF_ERROR(SettleChat(options));
  SamplingSettings& settings = options.sampling;
  // The alternatives of score go into the lists of --per-token instead.
  const bool lists_alternatives = settings.top_n_logprobs > 0 && options.command != Command::kScore;
  if (lists_alternatives || settings.logprobs_mode) settings.return_log_probs = true;
  if (settings.skip_prompt_log_probs && !settings.return_log_probs) {
    options.notices.emplace_back(
        "--skip-prompt-log-probs has no effect without --return-log-probs");
  }
  return absl::OkStatus();
}

}  // namespace chorus
