#include "launch/generate/result_format.h"

#include "launch/generate/openai_response.h"
#include "launch/output/json_row.h"
#include "util/utf8.h"

namespace chorus {
namespace {

void AddLogprobs(const PreparedRow& row, const Completion& completion, const LogprobLists& job,
                 const Tokenizer* tokenizer, JsonObjectText& meta) {
  const bool scored = row.settings && row.settings->logprobs.prompt &&
                      (row.prompt.ids.size() == 1 || !completion.prompt_scores.logprobs.empty());
  if (job.generated) meta.AddRaw("logprobs", ListText(completion.scores.logprobs, FloatText));
  if (job.prompt) {
    meta.AddRaw("prompt_logprobs",
                ListText(completion.prompt_scores.logprobs, FloatText, scored ? "null" : ""));
  }
  if (job.alternatives == 0) return;

  const auto alternatives = [&](const std::vector<ScoredToken>& tokens) {
    return AlternativesText(tokens, *tokenizer);
  };
  meta.AddRaw("top_logprobs", ListText(completion.scores.alternatives, alternatives));
  if (job.prompt) {
    const bool listed = scored && row.settings->logprobs.alternatives > 0;
    meta.AddRaw("prompt_top_logprobs",
                ListText(completion.prompt_scores.alternatives, alternatives, listed ? "[]" : ""));
  }
}

std::string_view Trimmed(std::string_view text, const OutputOptions& options) {
  return options.trim ? StripSpace(text) : text;
}

}  // namespace

std::string AlternativesText(const std::vector<ScoredToken>& tokens, const Tokenizer& tokenizer) {
  return ListText(tokens, [&](const ScoredToken& token) {
    return absl::StrCat("{\"id\":", token.id,
                        ",\"token\":", QuoteJson(tokenizer.TokenText(token.id)),
                        ",\"logprob\":", FloatText(token.logprob), "}");
  });
}

std::string FormatJsonRow(const PreparedRow& row, int sample, const Completion& completion,
                          const Options& options, const Tokenizer* tokenizer) {
  Response response =
      options.output.split_reasoning && row.settings
          ? SplitReasoning(completion, row.opens_thinking, tokenizer, row.settings->stop)
          : Response{completion.text};
  response.answer = std::string(Trimmed(response.answer, options.output));
  if (options.input.openai_batch)
    return FormatOpenAiPart(row, sample, completion, response, options, tokenizer);

  JsonObjectText meta;
  meta.AddRaw("index", row.input.index);
  meta.AddRaw("sample", sample);
  meta.AddText("finish_reason", NameOf(completion.reason));
  meta.AddText("stop", completion.stop_word);
  meta.AddText("error", completion.error);
  meta.AddRaw("prompt_tokens", row.prompt.ids.size());
  meta.AddRaw("generated_tokens", completion.tokens.size());
  if (options.output.token_ids) {
    meta.AddRaw("prompt_token_ids", IdListText(row.prompt.ids));
    meta.AddRaw("generated_token_ids", IdListText(completion.tokens));
  }
  AddLogprobs(row, completion, LogprobLists(options.sampling), tokenizer, meta);
  if (options.output.timings)
    meta.AddRaw("seconds", FloatText(static_cast<float>(completion.seconds)));

  const std::vector<std::string> columns = OutputColumns(options.output);
  JsonObjectText object(row.input, columns);
  object.AddText(columns[0], response.answer);
  if (options.output.split_reasoning) object.AddText(columns[1], response.reasoning);
  object.AddRaw(columns.back(), std::move(meta).Close());
  return std::move(object).Close() + "\n";
}

std::string FormatBannerRow(int64_t index, std::string_view prompt, const Completion& completion,
                            const OutputOptions& options) {
  const std::string label = absl::StrCat("[", index, "] ");
  const bool interrupted = completion.reason == FinishReason::kInterrupted;
  return absl::StrCat(label, "Prompt: ", prompt, "\n", label,
                      "Generated: ", Trimmed(completion.text, options), "\n",
                      interrupted ? label + "Finish reason: interrupted\n" : "");
}

}  // namespace chorus
