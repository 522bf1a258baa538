#include "batch/totals.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace chorus {

Json ReasonsAsJson(const Totals& totals) {
  Json reasons = Json::object();
  for (size_t i = 0; i < totals.by_reason.size(); ++i)
    reasons[kFinishReasonNames[i]] = totals.by_reason[i];
  return reasons;
}

std::string DescribeReasons(const Totals& totals) {
  std::string text;
  for (size_t i = 0; i < totals.by_reason.size(); ++i) {
    if (totals.by_reason[i] == 0) continue;
    absl::StrAppend(&text, text.empty() ? ": " : ", ", totals.by_reason[i], " ",
                    kFinishReasonNames[i]);
  }
  return text;
}

std::string DescribeTokens(const Totals& totals) {
  const bool generated = totals.usage.generated_tokens > 0;
  std::string text = absl::StrFormat("%d prompt (%d cached)", totals.usage.prompt_tokens,
                                     totals.usage.cached_prompt_tokens);
  if (generated) absl::StrAppend(&text, ", ", totals.usage.generated_tokens, " generated");
  if (totals.run_seconds > 0) {
    absl::StrAppendFormat(&text, ", %.1f %sa second",
                          (generated ? totals.usage.generated_tokens : totals.usage.prompt_tokens) /
                              totals.run_seconds,
                          generated ? "generated " : "");
  }
  return text;
}

double RowsDone(int64_t finished_rows, int64_t unfinished_tokens, int max_new_tokens,
                double all_rows) {
  if (max_new_tokens <= 0 || unfinished_tokens <= 0) return finished_rows;
  // Capped, as later rows may have a higher token limit than the first ones.
  return finished_rows + std::min(1.0 * unfinished_tokens / max_new_tokens,
                                  0.99 * std::max(all_rows - finished_rows, 0.0));
}

}  // namespace chorus
