#include "tasks/generate/row_settings.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "util/console.h"
#include "util/display.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

void SettleSampling(const SamplingSettings& given, const SuggestedSampling& suggested,
                    RowSettings& row) {
  SamplingParams& params = row.sampling;
  const auto choose = [&](const char* name, const auto& user, const auto& model,
                          const auto& neutral) {
    if (!user && model) row.from_model.emplace_back(name);
    return static_cast<std::remove_cvref_t<decltype(neutral)>>(
        user.value_or(model.value_or(neutral)));
  };
  row.max_new_tokens =
      choose("max_new_tokens", given.max_new_tokens, suggested.max_new_tokens, row.max_new_tokens);
  row.min_new_tokens = choose("min_new_tokens", given.min_new_tokens, suggested.min_new_tokens, 0);
  if (!given.max_new_tokens && !suggested.max_new_tokens)
    row.max_length = suggested.max_length.value_or(0);
  if (!given.min_new_tokens && !suggested.min_new_tokens)
    row.min_length = suggested.min_length.value_or(0);
  row.stop.stop_words =
      choose("stop_words", given.stop_words, suggested.stop_words, std::vector<std::string>());
  row.suppressed = choose("suppress_tokens", given.suppress_tokens, suggested.suppress_tokens,
                          std::vector<TokenId>());
  row.suppressed_first = suggested.begin_suppress_tokens;
  params.no_repeat_ngram_size =
      choose("no_repeat_ngram_size", given.no_repeat_ngram_size, suggested.no_repeat_ngram_size, 0);
  params.repetition_penalty =
      choose("repetition_penalty", given.repetition_penalty, suggested.repetition_penalty, 1.0F);
  params.presence_penalty = static_cast<float>(given.presence_penalty.value_or(0));
  params.frequency_penalty = static_cast<float>(given.frequency_penalty.value_or(0));
  if (!given.temperature && !given.top_k && !given.top_p && !given.min_p && !suggested.sample)
    return;

  params.temperature = choose("temperature", given.temperature, suggested.temperature, 1.0F);
  params.top_k = choose("top_k", given.top_k, suggested.top_k, 0);
  const double top_p = choose("top_p", given.top_p, suggested.top_p, 1.0);
  params.top_p = top_p == 0 ? 1 : static_cast<float>(top_p);
  params.min_p = choose("min_p", given.min_p, suggested.min_p, 0.0F);
}

absl::Status CheckIds(std::string_view name, const std::optional<std::vector<TokenId>>& ids,
                      int vocab_size) {
  for (const TokenId id : ids ? std::span(*ids) : std::span<const TokenId>()) {
    if (id >= vocab_size)
      return Invalid(name, " ", id, " is outside the vocabulary of ", vocab_size);
  }
  return absl::OkStatus();
}

void SettleEndTokens(const SamplingSettings& given, bool chat, const ModelConfig& model,
                     RowSettings& row) {
  std::vector<TokenId>& ends = row.stop.end_tokens;
  if (chat && !given.termination_id) row.turn_end = model.turn_end;
  if (!given.ignore_eos.value_or(false)) {
    ends = given.termination_id.value_or(model.end_tokens);
    if (row.turn_end) ends.push_back(*row.turn_end);
  }
  if (given.stop_token_ids) std::ranges::copy(*given.stop_token_ids, std::back_inserter(ends));
  // A tokenizer may name an end token that is outside the model's vocabulary.
  std::erase_if(ends, [&](TokenId id) { return id >= model.decoder.vocab_size; });
}

absl::Status SettleShape(const SamplingSettings& given, int vocab_size, RowSettings& row) {
  row.biases = given.logit_bias.value_or(std::vector<LogitBias>());
  if (!row.biases.empty())
    RETURN_IF_ERROR(CheckIds("logit_bias", std::vector{row.biases.back().token}, vocab_size));
  row.thinking_budget = given.thinking_budget;
  row.constraint = given.constraint;
  row.tool_choice = given.tool_choice.value_or(ToolChoice());
  row.parallel_tool_calls = given.parallel_tool_calls.value_or(true);
  return absl::OkStatus();
}

// The float's shortest decimal form, so that 0.7 doesn't show as 0.699999988.
Json Shortest(float value) { return *ParseJson(FloatText(value)); }

// Lists only the limits that are in effect.
Json LimitsToJson(const RowSettings& row) {
  Json json = Json::object();
  if (row.min_new_tokens > 0) json["min_new_tokens"] = row.min_new_tokens;
  if (row.min_length > 0) json["min_length"] = row.min_length;
  if (row.max_length > 0) json["max_length"] = row.max_length;
  if (!row.suppressed.empty()) json["suppress_tokens"] = row.suppressed;
  if (!row.suppressed_first.empty()) json["begin_suppress_tokens"] = row.suppressed_first;
  for (const auto [token, bias] : row.biases)
    json["logit_bias"][absl::StrCat(token)] = Shortest(bias);
  if (row.thinking_budget) json["thinking_budget"] = *row.thinking_budget;
  if (row.tool_choice.kind != ToolChoice::Kind::kAuto) json["tool_choice"] = row.tool_choice.word;
  if (!row.parallel_tool_calls) json["parallel_tool_calls"] = false;
  return json;
}

// Lists only the settings that are in effect.
Json SamplingToJson(const SamplingParams& params) {
  Json json = Json::object();
  if (params.repetition_penalty != 1)
    json["repetition_penalty"] = Shortest(params.repetition_penalty);
  if (params.presence_penalty != 0) json["presence_penalty"] = Shortest(params.presence_penalty);
  if (params.frequency_penalty != 0) json["frequency_penalty"] = Shortest(params.frequency_penalty);
  if (params.no_repeat_ngram_size > 0) json["no_repeat_ngram_size"] = params.no_repeat_ngram_size;
  if (params.greedy()) return json;
  json["temperature"] = Shortest(params.temperature);
  if (params.top_k > 0) json["top_k"] = params.top_k;
  if (params.top_p < 1) json["top_p"] = Shortest(params.top_p);
  if (params.min_p > 0) json["min_p"] = Shortest(params.min_p);
  return json;
}

}  // namespace

absl::Status LogprobLists::CheckWithin(const LogprobLists& job) const {
  if (alternatives > job.alternatives) {
    return Invalid("sampling.top_n_logprobs is above the job's; give --top-n-logprobs ",
                   alternatives);
  }
  if (generated && !job.generated) {
    return Invalid(
        "sampling.return_log_probs needs the job's --return-log-probs, since all rows have the "
        "same keys");
  }
  if (prompt && !job.prompt) {
    return Invalid(
        "sampling.skip_prompt_log_probs cannot undo --skip-prompt-log-probs, since all rows have "
        "the same keys");
  }
  return absl::OkStatus();
}

int MaxBans(const TaskOptions& options, const ModelConfig& model) {
  constexpr size_t kForOneRow = 1024;
  size_t count = kForOneRow + model.sampling.begin_suppress_tokens.size();
  for (const auto* list : {&options.sampling.suppress_tokens, &model.sampling.suppress_tokens})
    count += list->has_value() ? (*list)->size() : 0;
  return static_cast<int>(count);
}

absl::StatusOr<RowSettings> SettleRow(const SamplingSettings& given, bool chat,
                                      const TaskOptions& options, const ModelConfig& model) {
  RowSettings row{.max_new_tokens = chat ? kChatLength : kPlainLength,
                  .default_length = !given.max_new_tokens,
                  .seed = given.seed.value_or(0),
                  .logprobs = LogprobLists(given),
                  .logprobs_mode = given.logprobs_mode.value_or(LogprobsMode::kRaw)};
  SettleSampling(given, chat ? model.sampling : SuggestedSampling(), row);

  const int vocab_size = model.decoder.vocab_size;
  RETURN_IF_ERROR(CheckIds("termination_id", given.termination_id, vocab_size));
  RETURN_IF_ERROR(CheckIds("stop_token_ids", given.stop_token_ids, vocab_size));
  RETURN_IF_ERROR(CheckIds("suppress_tokens", given.suppress_tokens, vocab_size));
  RETURN_IF_ERROR(SettleShape(given, vocab_size, row));
  SettleEndTokens(given, chat, model, row);
  const size_t bans = row.suppressed.size() + row.suppressed_first.size() +
                      (row.min_new_tokens + row.min_length > 0 ? row.stop.end_tokens.size() : 0);
  if (const int most = MaxBans(options, model); std::cmp_greater(bans, most)) {
    return Invalid("the settings rule out more than the limit of ", most,
                   " tokens; give a longer list with --suppress-tokens");
  }
  if (given.min_holds_stop_words) row.stop.tokens_before_stop_words = row.min_new_tokens;
  row.stop.keep_stop_word = given.keep_stop_words.value_or(false);
  row.stop.keep_special_tokens = options.response.keep_special_tokens;
  row.split_reasoning = options.response.split_reasoning;
  row.stop.timeout_seconds = given.request_timeout.value_or(0);
  return row;
}

std::string DescribeSettings(const RowSettings& settings) {
  std::vector<std::string> parts;
  if (settings.sampling.greedy()) parts.emplace_back("greedy");
  Json sampling = SamplingToJson(settings.sampling);
  sampling.update(LimitsToJson(settings));
  for (const auto& [name, value] : sampling.items()) {
    const bool from_model = std::ranges::count(settings.from_model, name) > 0;
    parts.push_back(absl::StrCat(absl::StrReplaceAll(name, {{"_", "-"}}), " ", PreviewJson(value),
                                 from_model ? " (from the model)" : ""));
  }
  if (settings.constraint != nullptr)
    parts.push_back(absl::StrReplaceAll(settings.constraint->name(), {{"_", "-"}}));
  if (!settings.sampling.greedy()) parts.push_back(absl::StrCat("seed ", settings.seed));
  parts.push_back(absl::StrCat("up to ", Counted(settings.max_new_tokens, "new token")));
  parts.push_back(settings.stop.end_tokens.empty()
                      ? "no end ids"
                      : "end ids " + absl::StrJoin(settings.stop.end_tokens, " "));
  if (!settings.stop.stop_words.empty())
    parts.push_back("stop words " + PreviewJson(settings.stop.stop_words));
  return absl::StrJoin(parts, ", ");
}

Json SettingsToJson(const RowSettings& settings) {
  Json json = {{"max_new_tokens", settings.max_new_tokens}, {"greedy", settings.sampling.greedy()}};
  json.update(SamplingToJson(settings.sampling));
  json.update(LimitsToJson(settings));
  if (settings.turn_end) json["turn_end_id"] = *settings.turn_end;
  json["seed"] = settings.seed;
  json["from_model"] = settings.from_model;
  json["termination_id"] = settings.stop.end_tokens;
  json["stop_words"] = settings.stop.stop_words;
  json["keep_stop_words"] = settings.stop.keep_stop_word;
  json["request_timeout"] =
      settings.stop.timeout_seconds > 0 ? Json(settings.stop.timeout_seconds) : Json();
  json["logprobs_mode"] = kLogprobsModeNames[static_cast<size_t>(settings.logprobs_mode)];
  return json;
}

}  // namespace chorus
