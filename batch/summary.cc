#include "batch/summary.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "util/display.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr size_t kPromptBytesShown = 400;

}  // namespace

void PrintPrompt(const Row& row, const Row& read, const Prompt& prompt, const Tokenizer& tokenizer,
                 Console& console) {
  std::vector<std::string> others =
      prompt.column.empty() ? std::vector<std::string>() : OtherPromptColumns(row, prompt.column);
  // Don't list columns as unused if the task reads them, as a question's template may.
  std::erase_if(others, [&](const std::string& name) { return FindMember(read.columns, name); });
  console.Line(absl::StrCat(
      "column    ", prompt.column.empty() ? "those of --prompt-template" : prompt.column,
      prompt.chat ? ", as a chat" : "",
      others.empty() ? ""
                     : "; not used: " + absl::StrJoin(others, ", ") + " (see --prompt-column)"));
  const std::string text = tokenizer.Decode(prompt.ids, /*skip_special_tokens=*/false);
  console.Line(absl::StrFormat("prompt %-3d%s (%s)", row.index,
                               QuoteJson(Abbreviate(text, kPromptBytesShown)),
                               Counted(std::ssize(prompt.ids), "token")));
}

void PrintResumed(const Totals& totals, size_t partial_rows, Console& console) {
  if (totals.rows == 0 && partial_rows == 0) return;
  console.Line(absl::StrCat(
      "resumed   ", Counted(totals.rows, "finished row"),
      partial_rows > 0 ? absl::StrCat(" and ", Counted(partial_rows, "partial one")) : ""));
}

void PrintSummary(const JobOptions& options, const Totals& totals, Console& console) {
  console.Line(absl::StrCat("finished  ", Counted(totals.rows, "row"), " in ",
                            FormatDuration(totals.run_seconds), DescribeReasons(totals)));
  console.Line("tokens    " + DescribeTokens(totals));
  if (totals.rows_by_replica.size() > 1) {
    const auto [fewest, most] = std::ranges::minmax(totals.rows_by_replica);
    console.Line(absl::StrCat("replicas  ", totals.rows_by_replica.size(), ", with ", fewest,
                              " to ", Counted(most, "row"), " each"));
  }
  if (totals.counts.drafted_tokens > 0) {
    console.Line(absl::StrCat("drafts    ", totals.counts.accepted_tokens, " of ",
                              Counted(totals.counts.drafted_tokens, "token"), " accepted"));
  }
  if (totals.counts.preemptions > 0) {
    console.Notice(absl::StrCat("the cache was full, which caused ",
                                Counted(totals.counts.preemptions, "preemption"),
                                "; a larger --kv-cache-buffer-size-gb is faster"));
  }
  if (10 * totals.cut_by_default_length > totals.rows) {
    console.Line(absl::StrCat("warning: ", totals.cut_by_default_length, " of ",
                              Counted(totals.rows, "row"),
                              " hit the default length limit; raise it with --max-new-tokens"));
  }
  if (totals.count(FinishReason::kError) > options.output.max_errors) {
    console.Line(absl::StrCat("warning: ", Counted(totals.count(FinishReason::kError), "error row"),
                              ", and --max-errors is ", options.output.max_errors));
  }
}

}  // namespace chorus
