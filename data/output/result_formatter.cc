#include "data/output/result_formatter.h"

#include "data/output/answer_json.h"
#include "data/output/columns.h"
#include "data/output/openai_batch.h"
#include "data/output/openai_response.h"
#include "tasks/results.h"
#include "tasks/scoring/score.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {

ResultFormatter::ResultFormatter(Job job)
    : job_(std::move(job)), own_columns_(OutputColumns(job_.output, job_.tasks.response)) {}

RowEcho ResultFormatter::Echo(const InputRow& row, TaskKind kind, int samples) const {
  RowEcho echo{.index = row.index, .kind = kind, .samples = samples};
  if (job_.tasks.response.transcript) return echo;
  if (kind == wire::kOpenAi) {
    echo.request_ids = StartBatchRow(row);
    return echo;
  }
  echo.columns = JsonObjectText(row, own_columns_).unclosed();
  echo.has_choices =
      kind == wire::kScore && IsRowOfChoices(row, job_.tasks.scoring, job_.first_row_has_choices);
  return echo;
}

std::string_view ResultFormatter::Trimmed(std::string_view text) const {
  return job_.output.trim ? StripSpace(text) : text;
}

std::string ResultFormatter::Format(RowEcho row, int sample, const wire::Result& result) const {
  if (job_.tasks.response.transcript) return Transcript(row.index, result);
  const wire::Generation& made = result.generation();
  if (row.kind == wire::kOpenAi) {
    const OpenAiChoice choice{row.index, sample, job_.model_name, Trimmed(made.answer())};
    SetBatchBody(MakeOpenAiBody(result, choice, job_.tokenizer), row.request_ids);
    return FormatBatchPart(row.request_ids, row.samples);
  }
  JsonObjectText object(std::move(row.columns));
  const std::string& column = own_columns_.front();
  if (row.kind == wire::kGenerate) {
    object.AddText(column, Trimmed(made.answer()));
    if (job_.tasks.response.split_reasoning) object.AddText(own_columns_[1], made.reasoning());
  } else if (result.has_score()) {
    object.AddRaw(column, ScoreJson(result.score(), job_.tasks, *job_.tokenizer));
  } else if (result.has_lookahead()) {
    object.AddRaw(column, LookaheadJson(result.lookahead(), job_.tasks, *job_.tokenizer));
  } else if (result.has_decision()) {
    object.AddRaw(column, DecisionJson(result.decision(), job_.tasks));
  } else {
    object.AddRaw(column,
                  row.kind == wire::kScore ? FailedScoreJson(row.has_choices, job_.tasks) : "null");
  }
  object.AddRaw(own_columns_.back(), Metadata(row, sample, result));
  return std::move(object).Close() + "\n";
}

std::string ResultFormatter::Metadata(const RowEcho& row, int sample,
                                      const wire::Result& result) const {
  const wire::Generation& made = result.generation();
  JsonObjectText meta;
  meta.AddRaw("index", row.index);
  meta.AddRaw("sample", sample);
  meta.AddText("finish_reason", NameOf(ReasonOf(result)));
  meta.AddText("stop", made.stop_word());
  meta.AddText("error", result.error());
  meta.AddRaw("prompt_tokens", result.prompt_tokens());
  meta.AddRaw("generated_tokens", UsageOf(result).generated_tokens);
  const bool generates = row.kind == wire::kGenerate;
  if (job_.tasks.response.token_ids && (generates || row.kind == wire::kLookahead)) {
    meta.AddRaw("prompt_token_ids", IdListText(result.prompt_ids()));
    if (generates) meta.AddRaw("generated_token_ids", IdListText(made.tokens()));
  }
  if (generates) AddLogprobs(made, job_.tasks, job_.tokenizer, meta);
  if (job_.output.timings) meta.AddRaw("seconds", FloatText(static_cast<float>(result.seconds())));
  return std::move(meta).Close();
}

std::string ResultFormatter::Transcript(int64_t index, const wire::Result& result) const {
  const std::string label = absl::StrCat("[", index, "] ");
  const bool interrupted = ReasonOf(result) == FinishReason::kInterrupted;
  return absl::StrCat(label, "Prompt: ", result.generation().prompt_text(), "\n", label,
                      "Generated: ", Trimmed(result.generation().whole_text()), "\n",
                      interrupted ? label + "Finish reason: interrupted\n" : "");
}

}  // namespace chorus
