#include "launch/generate/row_preparer.h"

#include "launch/generate/reasoning.h"
#include "launch/generate/result_format.h"
#include "launch/input/earlier_job.h"
#include "launch/input/openai_request.h"
#include "launch/input/row_failure.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::Status GreedySamples(std::string_view name, int count) {
  return Invalid(name, " ", count, " would give the same greedy response ", count,
                 " times; give a temperature above 0");
}

Bans BansOf(const RowSettings& settings) {
  Bans bans{.tokens = settings.suppressed,
            .always = static_cast<int32_t>(settings.suppressed.size()),
            .min_new_tokens = settings.min_new_tokens};
  if (settings.min_new_tokens > 0) {
    std::ranges::copy(settings.stop.end_tokens, std::back_inserter(bans.tokens));
    bans.until_min_length = static_cast<int32_t>(settings.stop.end_tokens.size());
  }
  std::ranges::copy(settings.suppressed_first, std::back_inserter(bans.tokens));
  return bans;
}

absl::Status FitToPrompt(const Prompt& prompt, RowSettings& settings) {
  const auto length = static_cast<int>(prompt.ids.size());
  settings.min_new_tokens = std::max(settings.min_new_tokens, settings.min_length - length);
  if (settings.max_length > 0) settings.max_new_tokens = settings.max_length - length;
  settings.stop.continues_text = !prompt.starts_reply;
  if (settings.max_length == 0 || settings.max_new_tokens > 0) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("the prompt has ", length,
                                            " tokens, and the model's max_length is ",
                                            settings.max_length, "; give --max-new-tokens"));
}

}  // namespace

Request PreparedRow::MakeRequest(int sample) const {
  const LogprobLists& lists = settings->logprobs;
  const auto row = own_seed ? std::nullopt : std::optional<uint64_t>(input.index);
  return {.prompt = prompt.ids,
          .scored_prompt_tokens = lists.prompt ? static_cast<int32_t>(prompt.ids.size()) - 1 : 0,
          .max_new_tokens = settings->max_new_tokens,
          .sampling = settings->sampling,
          .bans = BansOf(*settings),
          .random_stream = RandomStream(settings->seed, row, sample),
          .alternatives = lists.generated ? lists.alternatives : -1,
          .logprobs_mode = settings->logprobs_mode};
}

RowPreparer::RowPreparer(const Options& options, const ModelConfig& model, int max_sequence_length,
                         const PromptBuilder& prompts)
    : options_(options),
      model_(model),
      max_sequence_length_(max_sequence_length),
      prompts_(prompts) {}

absl::Status RowPreparer::CheckColumnClash(const InputRow& row) const {
  if (options_.output.path.empty() || options_.input.openai_batch) return absl::OkStatus();
  return chorus::CheckColumnClash(row, options_.output);
}

absl::Status RowPreparer::CheckModelSettings(const Prompt& prompt) const {
  if (!prompt.chat || model_.sampling.refusal.ok()) return absl::OkStatus();
  return Invalid(model_.sampling.refusal.message(),
                 "; with --no-generation-config, chats follow only the flags");
}

absl::Status RowPreparer::CheckFlags(const std::deque<InputRow>& preview) const {
  RETURN_IF_ERROR(prompts_.CheckFlags(preview));
  for (const InputRow& row : preview) RETURN_IF_ERROR(Annotate(CheckColumnClash(row), row.place));
  const std::string& column = options_.sampling.column;
  // Only some rows may have the usual column.
  if (!column.empty() && column != "sampling") RETURN_IF_ERROR(RequireColumn(preview, column));
  for (size_t i = 0; i < preview.size() && !model_.sampling.refusal.ok(); ++i) {
    PreparedRow prepared{.input = preview[i]};
    if (!Settle(prepared).ok() && prepared.prompt.chat) return CheckModelSettings(prepared.prompt);
  }
  ASSIGN_OR_RETURN(const RowSettings plain,
                   SettleRow(options_.sampling, /*chat=*/false, options_, model_));
  if (options_.sampling.n.value_or(1) == 1 || !plain.sampling.greedy()) return absl::OkStatus();

  // Chats may still sample by the model's defaults, and rows by their own settings.
  for (const InputRow& row : preview) {
    PreparedRow prepared{.input = row};
    if (Settle(prepared).ok()) return absl::OkStatus();
  }
  return GreedySamples("--n", *options_.sampling.n);
}

absl::StatusOr<RowSettings> RowPreparer::SettleOpenAiRequest(PreparedRow& row) const {
  constexpr int kCompletionLength = 16;
  SamplingSettings given = options_.sampling;
  row.samples = CountOpenAiChoices(row.input.columns).value_or(given.n.value_or(1));
  RETURN_IF_ERROR(row.input.error);
  InputRow request;
  ASSIGN_OR_RETURN(request.columns, TranslateOpenAiRequest(row.input.columns));
  const Json& sampling = request.columns["sampling"];
  RETURN_IF_ERROR(ApplyRowSampling(sampling, given));
  row.own_seed = sampling.contains("seed");
  ASSIGN_OR_RETURN(row.prompt, prompts_.Build(request));
  if (row.prompt.ids.empty()) return Invalid("the prompt is empty");
  RETURN_IF_ERROR(CheckModelSettings(row.prompt));
  // The API samples unless it is told not to. To give a min-p, even the default, turns that on.
  if (!given.min_p) given.min_p = row.prompt.chat ? model_.sampling.min_p.value_or(0) : 0;
  if (!row.prompt.chat && !given.max_new_tokens) given.max_new_tokens = kCompletionLength;
  return SettleRow(given, row.prompt.chat, options_, model_);
}

absl::StatusOr<RowSettings> RowPreparer::Settle(PreparedRow& row) const {
  if (options_.input.openai_batch) return SettleOpenAiRequest(row);
  SamplingSettings given = options_.sampling;
  absl::Status own_settings;
  if (const Json sampling = OwnSampling(row.input, given); !sampling.is_null()) {
    own_settings = ApplyRowSampling(sampling, given);
    row.own_seed = FindMember(sampling, "seed") != nullptr;
  }
  row.samples = given.n.value_or(1);
  RETURN_IF_ERROR(CheckColumnClash(row.input));
  ASSIGN_OR_RETURN(row.prompt, prompts_.Build(row.input));
  RETURN_IF_ERROR(own_settings);
  RETURN_IF_ERROR(CheckModelSettings(row.prompt));
  if (row.prompt.ids.empty()) return Invalid("the prompt is empty");
  ASSIGN_OR_RETURN(RowSettings settings, SettleRow(given, row.prompt.chat, options_, model_));
  if (row.samples > 1 && settings.sampling.greedy()) return GreedySamples("n of", row.samples);
  return settings;
}

absl::StatusOr<RowSettings> RowPreparer::FitToContext(const Prompt& prompt,
                                                      RowSettings settings) const {
  const int64_t room = max_sequence_length_ - std::ssize(prompt.ids);
  if (room > 0 && room >= settings.max_new_tokens) return settings;
  if (room <= 0 || (!options_.skip_long_prompts && !settings.default_length)) {
    return absl::OutOfRangeError(absl::StrCat(
        "the prompt has ", prompt.ids.size(), " tokens, which leaves ",
        room <= 0 ? "no room"
                  : absl::StrCat("room for ", room, " of ", settings.max_new_tokens, " new ones"),
        " in the context of ", max_sequence_length_, " (--max-seq-length)"));
  }
  settings.max_new_tokens = static_cast<int>(room);
  settings.default_length = false;
  return settings;
}

absl::StatusOr<PreparedRow> RowPreparer::Prepare(InputRow input) const {
  PreparedRow row{.input = std::move(input)};
  absl::StatusOr<RowSettings> settings = WithinMemory([&] { return Settle(row); });
  if (settings.ok()) {
    const absl::Status fits = FitToPrompt(row.prompt, *settings);
    settings = fits.ok() ? FitToContext(row.prompt, *std::move(settings)) : fits;
  }
  if (!settings.ok()) {
    ASSIGN_OR_RETURN(row.refusal.reason, ReasonFor(settings.status(), row.input, options_));
    row.refusal.error = settings.status().message();
    return row;
  }

  if (options_.output.split_reasoning) {
    row.opens_thinking =
        !OpenThinkingEnd(prompts_.TextOf(row.prompt), options_.prompt.continue_final_message)
             .empty();
    settings->stop.thinking = row.opens_thinking ? Thinking::kOpen : Thinking::kPossible;
  }
  row.settings = *std::move(settings);
  return row;
}

}  // namespace chorus
