#include "launch/scoring/opening.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "launch/input/row_failure.h"
#include "launch/output/columns.h"
#include "launch/scoring/score.h"
#include "launch/scoring/scoring_row.h"
#include "launch/scoring/settings.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::Status CheckScoringFlags(const RowTools& tools, const std::deque<InputRow>& preview) {
  const Options& options = tools.options;
  RETURN_IF_ERROR(tools.prompts.CheckFlags(preview));
  for (const InputRow& row : preview)
    RETURN_IF_ERROR(Annotate(CheckColumnClash(row, options.output), row.place));
  for (const std::string& name :
       {options.scoring.continuation_column, options.scoring.choices_column}) {
    if (!name.empty()) RETURN_IF_ERROR(RequireColumn(preview, name));
  }
  if (options.command == Command::kDecide && options.scoring.questions.is_null())
    RETURN_IF_ERROR(RequireColumn(preview, "questions", "; --questions gives them for all rows"));
  return Annotate(
      tools.prompts.CheckIds(options.sampling.termination_id.value_or(std::vector<TokenId>())),
      "--termination-id");
}

std::string DescribeWork(const InputRow& row, const RowTools& tools) {
  const ScoringOptions& scoring = tools.options.scoring;
  if (tools.options.command == Command::kDecide)
    return "scoring   the label of each option, after each question";
  if (tools.options.command == Command::kLookahead) {
    const std::vector<TokenId> ends = BranchEnds(tools.options, tools.config);
    return absl::StrCat("branches  ", scoring.branches, ", of up to ",
                        Counted(scoring.depth, "token"), ", ",
                        ends.empty() ? "no end ids" : "end ids " + absl::StrJoin(ends, " "));
  }
  return "scoring   " + DescribeScored(row, scoring);
}

}  // namespace

absl::StatusOr<FirstRows> OpenScoring(const JobFacts& job, const RowTools& tools,
                                      const std::deque<InputRow>& preview) {
  const ScoringPreparer preparer(tools);
  RETURN_IF_ERROR(preparer.status());
  RETURN_IF_ERROR(CheckScoringFlags(tools, preview));
  PrintOpening(job, tools.console);
  const Options& options = tools.options;
  const bool hides_lists = options.command == Command::kLookahead && AlternativesShown(options) > 0;
  if (options.scoring.for_terminal &&
      (options.output.token_ids || options.output.timings || hides_lists))
    tools.console.Notice(
        "ids, timings and top_logprobs are only in JSON rows; give an OUTPUT, or --output -");
  for (const InputRow& row : preview) {
    const PreparedWork work = preparer.Prepare(row);
    // Each further row would run to the limit too.
    if (absl::IsResourceExhausted(work.status())) break;
    if (!work.ok()) continue;
    PrintPrompt(row, (*work)->prompt, *tools.text.tokenizer, tools.console);
    tools.console.Line(DescribeWork(row, tools));
    return FirstRows{(*work)->prompt.column};
  }
  return FirstRows();
}

}  // namespace chorus
