#include "data/output/result_formatter.h"

#include "data/output/answer_json.h"
#include "data/output/columns.h"
#include "data/output/openai_batch.h"
#include "data/output/openai_response.h"
#include "tasks/column_names.h"
#include "tasks/results.h"
#include "tasks/scoring/scored_part.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Enough for the usual keys, so that a line is allocated once.
constexpr size_t kMetadataBytes = 256;

// Null for a result that is a choice.
Json BatchErrorOf(const wire::Result& result) {
  switch (ReasonOf(result)) {
    case FinishReason::kInterrupted:
      return MakeBatchError("interrupted", "the job was stopped");
    case FinishReason::kSkipped:
      return MakeBatchError("context_length_exceeded", result.error());
    case FinishReason::kError:
      return MakeBatchError("invalid_request", result.error());
    default:
      return {};
  }
}

}  // namespace

ResultFormatter::ResultFormatter(Job job)
    : job_(std::move(job)), own_columns_(OutputColumns(job_.output, job_.tasks)) {}

RowEcho ResultFormatter::Echo(const InputRow& row, TaskKind kind, int samples) const {
  RowEcho echo{.kind = kind, .samples = samples};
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
  return job_.tasks.response.trim ? StripSpace(text) : text;
}

std::string ResultFormatter::Format(RowEcho row, const wire::Result& result) const {
  if (job_.tasks.response.transcript) return Transcript(result);
  if (row.kind == wire::kOpenAi) {
    if (Json error = BatchErrorOf(result); !error.is_null()) {
      SetBatchBody(std::move(error), row.request_ids);
      return FormatBatchPart(DumpJson(row.request_ids), row.samples);
    }
    return FormatBatchPart(
        BatchRowWithBody(row.request_ids,
                         result.has_rendered() ? result.rendered() : OpenAiBody(result)),
        row.samples);
  }
  JsonObjectText object(std::move(row.columns));
  object.Reserve(result.generation().answer().size() + result.rendered().size() + kMetadataBytes);
  if (result.has_rendered()) {
    object.AddMembersOf(result.rendered());
  } else {
    AddOwnColumns(row, result, object);
  }
  return std::move(object).Close() + "\n";
}

void ResultFormatter::RenderIfCostly(TaskKind kind, wire::Result& result) const {
  // About 30 log-probabilities with their tokens. Text needs little more than copying.
  constexpr size_t kCheapBytes = 256;
  const wire::Generation& made = result.generation();
  const size_t text_bytes = made.answer().size() + made.reasoning().size() + made.parsed().size() +
                            made.messages().size() + made.tools().size();
  if (job_.tasks.response.transcript || result.ByteSizeLong() <= text_bytes + kCheapBytes) return;
  // A row that failed has few numbers, and its keys may depend on columns that only rank 0 has.
  if (!result.error().empty() || ReasonOf(result) == FinishReason::kInterrupted) return;
  if (kind == wire::kOpenAi) {
    result.set_rendered(OpenAiBody(result));
  } else {
    JsonObjectText object;
    AddOwnColumns({.kind = kind}, result, object);
    result.set_rendered(std::move(object).Close());
  }
  result.clear_prompt_ids();
}

std::string ResultFormatter::OpenAiBody(const wire::Result& result) const {
  const wire::Generation& made = result.generation();
  return MakeOpenAiBody({made.chat(), made.options(), job_.tasks.response.trim, *job_.tokenizer},
                        {.id = result.index(), .model = job_.model_name}, {&result, 1},
                        /*samples=*/1);
}

void ResultFormatter::AddOwnColumns(const RowEcho& row, const wire::Result& result,
                                    JsonObjectText& object) const {
  const wire::Generation& made = result.generation();
  const std::string& column = own_columns_.front();
  if (row.kind == wire::kGenerate) {
    object.AddText(column, Trimmed(made.answer()));
    AddReplyColumns(made, object);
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
  object.AddRaw(own_columns_.back(), Metadata(row.kind, result));
}

// The columns between the response and its metadata.
void ResultFormatter::AddReplyColumns(const wire::Generation& made, JsonObjectText& object) const {
  const auto or_null = [](std::string_view json) { return json.empty() ? "null" : json; };
  for (const std::string& column : std::span(own_columns_).subspan(1, own_columns_.size() - 2)) {
    const std::string_view suffix = std::string_view(column).substr(own_columns_.front().size());
    if (suffix == kReasoningSuffix) object.AddText(column, made.reasoning());
    if (suffix == kParsedSuffix) object.AddRaw(column, or_null(made.parsed()));
    if (suffix == kToolCallsSuffix) object.AddRaw(column, ToolCallsJson(made));
    if (suffix == kMessagesSuffix) object.AddRaw(column, or_null(made.messages()));
    if (suffix == kToolsSuffix) object.AddRaw(column, or_null(made.tools()));
  }
}

std::string ResultFormatter::Metadata(TaskKind kind, const wire::Result& result) const {
  const wire::Generation& made = result.generation();
  JsonObjectText meta;
  meta.Reserve(kMetadataBytes);
  meta.AddRaw("index", result.index());
  meta.AddRaw("sample", result.sample());
  meta.AddText("finish_reason", NameOf(ReasonOf(result)));
  meta.AddText("stop", made.stop_word());
  meta.AddText("error", result.error());
  if (job_.tasks.response.parse_tool_calls == true)
    meta.AddText("tool_call_error", made.tool_call_error());
  meta.AddRaw("prompt_tokens", result.prompt_tokens());
  meta.AddRaw("generated_tokens", UsageOf(result).generated_tokens);
  const bool generates = kind == wire::kGenerate;
  if (job_.tasks.response.token_ids && (generates || kind == wire::kLookahead)) {
    meta.AddRaw("prompt_token_ids", IdListText(result.prompt_ids()));
    if (generates) meta.AddRaw("generated_token_ids", IdListText(made.tokens()));
  }
  if (generates) AddLogprobs(made, job_.tasks, job_.tokenizer, meta);
  if (generates && job_.tasks.response.routed_experts)
    meta.AddRaw("routed_experts", RoutedExpertsJson(made.routed_experts()));
  if (job_.output.timings) meta.AddRaw("seconds", FloatText(static_cast<float>(result.seconds())));
  return std::move(meta).Close();
}

std::string ResultFormatter::Transcript(const wire::Result& result) const {
  const std::string label = absl::StrCat("[", result.index(), "] ");
  const bool interrupted = ReasonOf(result) == FinishReason::kInterrupted;
  return absl::StrCat(label, "Prompt: ", result.generation().prompt_text(), "\n", label,
                      "Generated: ", Trimmed(result.generation().whole_text()), "\n",
                      interrupted ? label + "Finish reason: interrupted\n" : "");
}

}  // namespace chorus
