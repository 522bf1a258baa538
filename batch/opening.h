// Checks a job's flags against its first rows, and says what it will do with them.
#pragma once

#include <optional>
#include <string>

#include "batch/job_facts.h"
#include "tasks/task_tools.h"

namespace chorus {

// What the first good rows have shown.
struct FirstRows {
  std::string column;         // of the first one's prompt
  int max_new_tokens = 0;     // the highest limit among them
  bool have_choices = false;  // to be scored; rows that cannot be read then get the same keys
};

absl::StatusOr<FirstRows> CheckFirstRows(const JobFacts& job, const TaskTools& tools,
                                         const RowPreview& preview);

// The most alternatives that any of these rows asks for with vLLM's `logprobs`, if one does. All
// output rows have the same keys, so the whole job must then have them.
std::optional<int> LogprobsAskedByRows(const RowPreview& preview, const SamplingSettings& flags);

// Makes room for that many, where the flags leave it open.
void AllowLogprobs(int alternatives, SamplingSettings& flags);

}  // namespace chorus
