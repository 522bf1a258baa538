#include "tasks/generate/row_preparer.h"

#include "tasks/generate/reply_tools.h"
#include "tasks/row_failure.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::Status GreedySamples(std::string_view name, int count) {
  return Invalid(name, " ", count, " would give the same greedy response ", count,
                 " times; give a temperature above 0");
}

void AddOpenAiDefaults(bool chat, const ModelConfig& model, SamplingSettings& given) {
  constexpr int kCompletionLength = 16;
  // OpenAI's API samples by default. Setting min_p, even to 0, turns sampling on here.
  if (!given.min_p) given.min_p = chat ? model.sampling.min_p.value_or(0) : 0;
  if (!chat && !given.max_new_tokens) given.max_new_tokens = kCompletionLength;
}

// For a result that always has a place for the thinking. A job's columns are settled at its start.
void SplitChannels(bool chat, const ReplyTools& replies, RowSettings& settings) {
  settings.split_reasoning |=
      chat && replies.thinks_in_channel() && !settings.stop.keep_special_tokens;
}

void ApplyRequestOptions(const wire::RequestOptions& asked, bool chat, const ReplyTools& replies,
                         RowSettings& settings) {
  if (asked.has_keep_special_tokens())
    settings.stop.keep_special_tokens = asked.keep_special_tokens();
  SplitChannels(chat, replies, settings);
  if (asked.has_split_reasoning()) settings.split_reasoning = asked.split_reasoning();
}

// Without it, the model would go on to make up the tool's result.
void AddCallEnd(const SamplingSettings& given, const Prompt& prompt, const TaskTools& tools,
                RowSettings& settings) {
  if (prompt.tools.is_null() || given.termination_id || given.ignore_eos.value_or(false)) return;
  const std::optional<TokenId> end = tools.replies->format_or_thinking().call_end();
  std::vector<TokenId>& ends = settings.stop.end_tokens;
  if (end && *end < tools.config.decoder.vocab_size && std::ranges::count(ends, *end) == 0)
    ends.push_back(*end);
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
          .biases = settings->biases,
          .random_stream = RandomStream(settings->seed, row, sample),
          .alternatives = lists.generated ? lists.alternatives : -1,
          .logprobs_mode = settings->logprobs_mode,
          .routed_experts = routed_experts};
}

absl::Status RowPreparer::CheckModelSettings(const Prompt& prompt) const {
  if (!prompt.chat || model_.sampling.refusal.ok()) return absl::OkStatus();
  return Invalid(model_.sampling.refusal.message(),
                 "; with --no-generation-config, chats follow only the flags");
}

absl::Status RowPreparer::CheckFlags(const RowPreview& preview) const {
  const std::string& column = options_.sampling.column;
  // The default column need not be in the first rows, as only some rows may have it.
  if (!column.empty() && column != "sampling") RETURN_IF_ERROR(RequireColumn(preview, column));
  RETURN_IF_ERROR(CheckReplyFlags(tools_));
  const RowPacker packer(wire::kGenerate, tools_);
  const auto can_run = [&](const Row& row, PreparedRow& prepared) {
    return Settle(packer.KindOf(row), packer.Pack(row), prepared).ok();
  };
  for (size_t i = 0; i < preview.size() && !model_.sampling.refusal.ok(); ++i) {
    PreparedRow prepared;
    if (!can_run(preview[i], prepared) && prepared.prompt.chat)
      return CheckModelSettings(prepared.prompt);
  }
  ASSIGN_OR_RETURN(const RowSettings plain,
                   SettleRow(options_.sampling, /*chat=*/false, options_, model_));
  if (options_.sampling.n.value_or(1) == 1 || !plain.sampling.greedy()) return absl::OkStatus();

  // Chats may still sample by the model's defaults, and rows by their own settings.
  for (const Row& row : preview) {
    PreparedRow prepared;
    if (can_run(row, prepared)) return absl::OkStatus();
  }
  return GreedySamples("--n", *options_.sampling.n);
}

absl::StatusOr<RowSettings> RowPreparer::Settle(TaskKind kind, const wire::Row& packed,
                                                PreparedRow& row) const {
  const bool is_request = kind == wire::kOpenAi;
  const TaskRow input = UnpackRow(packed);
  SamplingSettings given = options_.sampling;
  absl::Status own_settings;
  if (!input.sampling.is_null()) {
    own_settings = ApplyRowSampling(input.sampling, given);
    row.own_seed = FindMember(input.sampling, "seed") != nullptr;
  }
  ASSIGN_OR_RETURN(row.prompt, tools_.prompts.Build(
                                   input, is_request ? PromptUse::kRequested : PromptUse::kAnswered,
                                   packed.options()));
  RETURN_IF_ERROR(own_settings);
  const bool chat = row.prompt.chat;
  RETURN_IF_ERROR(CheckModelSettings(row.prompt));
  if (row.prompt.ids.empty()) return Invalid("the prompt is empty");
  if (is_request) {
    AddOpenAiDefaults(chat, model_, given);
    ASSIGN_OR_RETURN(RowSettings settings, SettleRow(given, chat, options_, model_));
    ApplyRequestOptions(packed.options(), chat, *tools_.replies, settings);
    AddCallEnd(given, row.prompt, tools_, settings);
    return settings;
  }
  RETURN_IF_ERROR(LogprobLists(given).CheckWithin(LogprobLists(options_.sampling)));
  ASSIGN_OR_RETURN(RowSettings settings, SettleRow(given, chat, options_, model_));
  if (given.n > 1 && settings.sampling.greedy()) return GreedySamples("n of", *given.n);
  if (options_.response.splits_constrained) SplitChannels(chat, *tools_.replies, settings);
  AddCallEnd(given, row.prompt, tools_, settings);
  return settings;
}

absl::StatusOr<RowSettings> RowPreparer::FitToContext(const PreparedRow& row,
                                                      RowSettings settings) const {
  const Prompt& prompt = row.prompt;
  const int64_t room = tools_.max_sequence_length - std::ssize(prompt.ids);
  // An echo that generates nothing may fill the context.
  if ((room > 0 || row.options.echo()) && room >= settings.max_new_tokens) return settings;
  if (room <= 0 || (!options_.skip_long_prompts && !settings.default_length)) {
    return absl::OutOfRangeError(absl::StrCat(
        "the prompt has ", prompt.ids.size(), " tokens, which leaves ",
        room <= 0 ? "no room"
                  : absl::StrCat("room for ", room, " of ", settings.max_new_tokens, " new ones"),
        " in the context of ", tools_.max_sequence_length, " (--max-seq-length)"));
  }
  settings.max_new_tokens = static_cast<int>(room);
  settings.default_length = false;
  return settings;
}

absl::StatusOr<PreparedRow> RowPreparer::Prepare(TaskKind kind, const wire::Row& packed) const {
  PreparedRow row{.input = {.index = packed.index(), .origin = packed.origin()},
                  .options = packed.options()};
  // A request says for itself what it wants, and a job's flag speaks for its other rows.
  row.routed_experts = kind == wire::kOpenAi || packed.has_options()
                           ? packed.options().routed_experts()
                           : options_.response.routed_experts;
  absl::StatusOr<RowSettings> settings = WithinMemory([&] { return Settle(kind, packed, row); });
  if (settings.ok()) {
    const absl::Status fits = FitToPrompt(row.prompt, *settings);
    settings = fits.ok() ? FitToContext(row, *std::move(settings)) : fits;
  }
  if (settings.ok()) {
    absl::StatusOr<ReplyPlan> reply = PlanReply(kind, row.prompt, tools_, *settings);
    if (reply.ok()) {
      row.reply = *std::move(reply);
    } else {
      settings = reply.status();
    }
  }
  if (!settings.ok()) {
    ASSIGN_OR_RETURN(row.refusal.reason, ReasonFor(settings.status(), row.input, options_));
    row.refusal.error = settings.status().message();
    row.refusal.usage.prompt_tokens = std::ssize(row.prompt.ids);
    return row;
  }
  row.settings = *std::move(settings);
  return row;
}

}  // namespace chorus
