#include "launch/scoring/scoring_row.h"

#include "launch/output/columns.h"
#include "launch/output/json_row.h"
#include "launch/scoring/lookahead.h"
#include "launch/scoring/score.h"
#include "util/status.h"

namespace chorus {

ScoringPreparer::ScoringPreparer(const RowTools& tools) : tools_(tools) {
  if (tools.options.command == Command::kDecide) decider_ = Decider::Create(tools);
}

PreparedWork ScoringPreparer::Prepare(const InputRow& row) const {
  RETURN_IF_ERROR(status());
  RETURN_IF_ERROR(row.error);
  RETURN_IF_ERROR(CheckColumnClash(row, tools_.options.output));
  if (decider_) return (*decider_)->Prepare(row);
  return tools_.options.command == Command::kScore ? PrepareScore(row, tools_)
                                                   : PrepareLookahead(row, tools_);
}

std::string FormatScoringRow(const InputRow& row, const ScoringOutcome& outcome,
                             const Options& options) {
  JsonObjectText meta;
  meta.AddRaw("index", row.index);
  meta.AddRaw("sample", 0);
  meta.AddText("finish_reason", NameOf(outcome.reason));
  meta.AddText("stop", "");
  meta.AddText("error", outcome.error);
  meta.AddRaw("prompt_tokens", outcome.prompt_tokens);
  meta.AddRaw("generated_tokens", outcome.generated_tokens);
  if (options.output.token_ids && options.command == Command::kLookahead)
    meta.AddRaw("prompt_token_ids", IdListText(outcome.prompt_ids));
  if (options.output.timings)
    meta.AddRaw("seconds", FloatText(static_cast<float>(outcome.seconds)));

  const std::vector<std::string> columns = OutputColumns(options.output);
  JsonObjectText object(row, columns);
  object.AddRaw(columns.front(), !outcome.result.empty()              ? outcome.result
                                 : options.command == Command::kScore ? EmptyScore(row, options)
                                                                      : "null");
  object.AddRaw(columns.back(), std::move(meta).Close());
  return std::move(object).Close() + "\n";
}

}  // namespace chorus
