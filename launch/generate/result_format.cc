#include "launch/generate/result_format.h"

#include "launch/output/json_row.h"

namespace chorus {
namespace {

// `first` stands for a prompt's first token, which nothing predicts.
template <typename T, typename Format>
std::string ListText(std::string_view first, const std::vector<T>& items, Format format) {
  std::string text = absl::StrCat("[", first);
  for (const T& item : items) absl::StrAppend(&text, text.size() > 1 ? "," : "", format(item));
  return text + "]";
}

void AddLogprobs(const PreparedRow& row, const Completion& completion, const LogprobLists& job,
                 const Tokenizer& tokenizer, JsonObjectText& meta) {
  const bool scored = row.settings && row.settings->logprobs.prompt &&
                      (row.prompt.ids.size() == 1 || !completion.prompt_scores.logprobs.empty());
  if (job.generated) meta.AddRaw("logprobs", ListText("", completion.scores.logprobs, FloatText));
  if (job.prompt) {
    meta.AddRaw("prompt_logprobs",
                ListText(scored ? "null" : "", completion.prompt_scores.logprobs, FloatText));
  }
  if (job.alternatives == 0) return;

  const auto alternatives = [&](const std::vector<ScoredToken>& tokens) {
    return ListText("", tokens, [&](const ScoredToken& token) {
      const std::string text = tokenizer.Decode({&token.id, 1}, /*skip_special_tokens=*/false);
      return absl::StrCat("{\"id\":", token.id, ",\"token\":", QuoteJson(text),
                          ",\"logprob\":", FloatText(token.logprob), "}");
    });
  };
  meta.AddRaw("top_logprobs", ListText("", completion.scores.alternatives, alternatives));
  if (job.prompt) {
    const bool listed = scored && row.settings->logprobs.alternatives > 0;
    meta.AddRaw("prompt_top_logprobs",
                ListText(listed ? "[]" : "", completion.prompt_scores.alternatives, alternatives));
  }
}

}  // namespace

std::array<std::string, 2> OutputColumns(const OutputOptions& options) {
  return {options.column, options.column + "_meta"};
}

std::string FormatJsonRow(const PreparedRow& row, int sample, const Completion& completion,
                          const Options& options, const Tokenizer& tokenizer) {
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

  const std::array<std::string, 2> columns = OutputColumns(options.output);
  JsonObjectText object(row.input, columns);
  object.AddText(columns[0], completion.text);
  object.AddRaw(columns[1], std::move(meta).Close());
  return std::move(object).Close() + "\n";
}

std::string FormatBannerRow(int64_t index, std::string_view prompt, std::string_view response) {
  return absl::StrCat("[", index, "] Prompt: ", prompt, "\n[", index, "] Generated: ", response,
                      "\n");
}

}  // namespace chorus
