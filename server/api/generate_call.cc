#include "server/api/generate_call.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "data/output/json_row.h"
#include "server/api/fields.h"
#include "server/api/openai_call.h"
#include "tasks/results.h"
#include "util/status.h"

namespace chorus::server {
namespace {

constexpr int kSglangLength = 128;  // its default number of new tokens

// What a request asks its response to have.
struct GenerateForm {
  bool is_list = false;
  bool logprobs = false;
  std::optional<int64_t> first_scored_prompt_token;
  bool alternatives = false;
  bool token_texts = false;
  bool prompt_ids = false;
  bool routed_experts = false;
  int64_t first_routed_token = 0;
};

Json FinishReasonJson(const wire::Result& result) {
  const wire::Generation& made = result.generation();
  switch (ReasonOf(result)) {
    case FinishReason::kEos:
      return {{"type", "stop"}, {"matched", *made.tokens().rbegin()}};
    case FinishReason::kStop:
      return {{"type", "stop"}, {"matched", made.stop_word()}};
    case FinishReason::kInterrupted:
      return {{"type", "abort"}, {"message", "Aborted"}};
    default:
      return {{"type", "length"}, {"length", made.tokens_size()}};
  }
}

// Base64 of little-endian int32, as [token][layer][expert].
std::string RoutesInBase64(const wire::RoutedExperts& routes, int64_t first_token) {
  const std::span<const int32_t> all = routes.ids();
  const auto ids =
      all.subspan(std::min<size_t>(all.size(), first_token * routes.layers() * routes.per_layer()));
  return absl::Base64Escape({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
}

class GenerateCall final : public Call {
 public:
  GenerateCall(GenerateForm form, const Tokenizer& tokenizer)
      : form_(form), tokenizer_(tokenizer) {}

  std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const override {
    const auto text_of = [&](const wire::Result& result) {
      return Write(stamp, result, true).Close();
    };
    return form_.is_list || results.size() > 1 ? ListText(results, text_of) : text_of(results[0]);
  }

  // As in SGLang, each event holds the whole response so far. So that a long one doesn't take
  // quadratic time, its events come ever further apart.
  std::vector<std::string> OnPiece(const Stamp& stamp, int choice,
                                   const wire::Piece& piece) override {
    constexpr int kEventsPerDoubling = 64;
    auto& [result, tokens_sent] = streams_[choice];
    wire::Generation& made = *result.mutable_generation();
    if (made.tokens().empty()) {
      result.set_prompt_tokens(piece.prompt_tokens());
      *result.mutable_prompt_ids() = piece.prompt_ids();
      if (piece.has_prompt_scores()) *made.mutable_prompt_scores() = piece.prompt_scores();
    }
    made.mutable_answer()->append(piece.answer());
    made.mutable_tokens()->MergeFrom(piece.tokens());
    made.mutable_scores()->MergeFrom(piece.scores());
    if (made.tokens_size() <= tokens_sent + tokens_sent / kEventsPerDoubling) return {};
    tokens_sent = made.tokens_size();
    return {Event(stamp, choice, result, /*finished=*/false)};
  }

  std::vector<std::string> OnResult(const Stamp& stamp, int choice,
                                    const wire::Result& result) override {
    streams_.erase(choice);
    return {Event(stamp, choice, result, /*finished=*/true)};
  }

 private:
  struct Stream {
    wire::Result so_far;
    int tokens_sent = 0;
  };

  std::string Event(const Stamp& stamp, int choice, const wire::Result& result,
                    bool finished) const {
    JsonObjectText event = Write(stamp, result, finished);
    if (form_.is_list || samples > 1) event.AddRaw("index", choice);
    return std::move(event).Close();
  }

  // [log-probability, id, text]
  std::string Entry(std::string_view logprob, TokenId id) const {
    return absl::StrCat("[", logprob, ",", id, ",",
                        form_.token_texts ? QuoteJson(tokenizer_.TokenText(id)) : "null", "]");
  }

  // Of `ids` from `first` on. The first `unscored` have no score, as nothing predicts them.
  void AddScores(std::string_view side, std::span<const TokenId> ids, const wire::Scores& packed,
                 size_t first, size_t unscored, JsonObjectText& meta) const {
    const TokenScores scores = ScoresIn(packed);
    const size_t end = std::min(ids.size(), unscored + scores.logprobs.size());
    const auto positions = std::views::iota(std::min(first, end), end);
    meta.AddRaw(absl::StrCat(side, "_token_logprobs"), ListText(positions, [&](size_t i) {
                  return Entry(i < unscored ? "null" : FloatText(scores.logprobs[i - unscored]),
                               ids[i]);
                }));
    if (!form_.alternatives) return;
    const auto entry_of = [&](ScoredToken token) {
      return Entry(FloatText(token.logprob), token.id);
    };
    meta.AddRaw(absl::StrCat(side, "_top_logprobs"), ListText(positions, [&](size_t i) {
                  return i < unscored ? "null"
                                      : ListText(scores.alternatives.at(i - unscored), entry_of);
                }));
  }

  JsonObjectText Write(const Stamp& stamp, const wire::Result& result, bool finished) const {
    const wire::Generation& made = result.generation();
    JsonObjectText meta;
    meta.AddText("id", name.empty() ? absl::StrCat(stamp.id) : name);
    meta.AddRaw("finish_reason", finished ? DumpJson(FinishReasonJson(result)) : "null");
    meta.AddRaw("prompt_tokens", result.prompt_tokens());
    meta.AddRaw("completion_tokens", made.tokens_size());
    meta.AddText("weight_version", stamp.weight_version);
    if (form_.logprobs) {
      AddScores("input", result.prompt_ids(), made.prompt_scores(),
                form_.first_scored_prompt_token.value_or(result.prompt_ids_size()), 1, meta);
      AddScores("output", made.tokens(), made.scores(), 0, 0, meta);
    }
    if (finished) meta.AddRaw("cached_tokens", UsageOf(result).cached_prompt_tokens);
    if (finished && form_.routed_experts)
      meta.AddText("routed_experts",
                   RoutesInBase64(made.routed_experts(), form_.first_routed_token));

    JsonObjectText object;
    object.AddText("text", made.answer());
    object.AddRaw("output_ids", IdListText(made.tokens()));
    if (form_.prompt_ids) object.AddRaw("prompt_token_ids", IdListText(result.prompt_ids()));
    object.AddRaw("meta_info", std::move(meta).Close());
    return object;
  }

  const GenerateForm form_;
  const Tokenizer& tokenizer_;
  absl::flat_hash_map<int, Stream> streams_;  // by choice
};

// Puts them in the terms of a completion's body.
absl::Status ReadSamplingParams(const Json& params, int context, Json& completion) {
  Fields fields(params, "sampling_params.");
  const auto copy = [&](std::string_view theirs, std::string_view ours) {
    if (const Json* value = fields.Any(theirs)) completion[ours] = *value;
  };
  for (const std::string_view name :
       {"temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty",
        "repetition_penalty", "logit_bias", "n", "stop", "stop_token_ids", "no_stop_trim",
        "ignore_eos", "skip_special_tokens", "json_schema", "regex", "ebnf", "logprobs_mode"}) {
    copy(name, name);
  }
  copy("sampling_seed", "seed");
  if (const auto count = fields.Count("min_new_tokens", 0, INT32_MAX))
    completion["min_tokens"] = *count;
  if (const auto count = fields.Count("max_new_tokens", 0, INT32_MAX))
    completion["max_tokens"] = *count;
  // SGLang reads an explicit null as no limit.
  if (params.contains("max_new_tokens") && params["max_new_tokens"].is_null())
    completion["max_tokens"] = context;
  // The first matters only to Python's slow tokenizers, and the second only to how events are cut.
  fields.Skip({"spaces_between_special_tokens", "stream_interval"});
  return fields.Finish();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Call>> MakeGenerateCall(const Json& body, const TaskTools& tools) {
  const SamplingSettings& flags = tools.options.sampling;
  Json completion = {{"max_tokens", flags.max_new_tokens.value_or(kSglangLength)},
                     {"return_token_ids", true},
                     {"separate_reasoning", false}};

  Fields fields(body);
  const Json* text = fields.Any("text");
  const Json* ids = fields.Any("input_ids");
  if ((text == nullptr) == (ids == nullptr)) return Invalid("give either text or input_ids");
  const Json& prompt = completion["prompt"] = text != nullptr ? *text : *ids;
  GenerateForm form{.is_list = prompt.is_array() && !prompt.empty() && !prompt[0].is_number()};
  if ((form.is_list ? prompt[0] : prompt).is_string() != (text != nullptr)) {
    text != nullptr ? fields.Reject("text", "a string, or a list of them")
                    : fields.Reject("input_ids", "a list of token ids, or a list of such lists");
  }
  if (const Json* params = fields.Any("sampling_params"))
    RETURN_IF_ERROR(ReadSamplingParams(*params, tools.max_sequence_length, completion));
  // A trainer needs the probabilities with which the tokens were drawn. Those of greedy decoding
  // would all be 1, so it gets the model's own, as from SGLang.
  const bool greedy = completion.value("temperature", Json(flags.temperature.value_or(1))) == 0;
  if (!flags.logprobs_mode && !greedy) completion.emplace("logprobs_mode", "processed");

  form.logprobs = fields.Bool("return_logprob").value_or(false);
  const int64_t listed = fields.Count("top_logprobs_num", 0, kMaxOpenAiAlternatives).value_or(0);
  const int64_t start = fields.Count("logprob_start_len", -1, INT32_MAX).value_or(-1);
  if (form.logprobs) completion["logprobs"] = listed;
  if (form.logprobs && start >= 0) {
    completion["prompt_logprobs"] = listed;
    form.first_scored_prompt_token = start;
  }
  form.alternatives = listed > 0;
  form.token_texts = fields.Bool("return_text_in_logprobs").value_or(false);
  form.prompt_ids = fields.Bool("return_prompt_token_ids").value_or(false);
  form.routed_experts = fields.Bool("return_routed_experts").value_or(false);
  form.first_routed_token = fields.Count("routed_experts_start_len", 0, INT32_MAX).value_or(0);
  completion["return_routed_experts"] = form.routed_experts;
  completion["stream"] = fields.Bool("stream").value_or(false);
  if (const auto name = fields.Text("rid")) completion["rid"] = *name;
  for (const char* name : {"background", "require_reasoning", "use_audio_in_video"})
    fields.Only(name, false);
  fields.Skip({"model", "log_metrics", "no_logs", "conversation_id", "routing_key"});
  RETURN_IF_ERROR(fields.Finish());

  ASSIGN_OR_RETURN(const OpenAiRequest request, ReadOpenAiBody(/*chat=*/false, completion));
  auto call = std::make_unique<GenerateCall>(form, *tools.text.tokenizer);
  RETURN_IF_ERROR(SetTasksOf(request, tools, *call));
  return call;
}

}  // namespace chorus::server
