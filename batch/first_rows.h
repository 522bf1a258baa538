// Checks a job's flags against its first rows, and prints a sample prompt and the settings.
#pragma once

#include <optional>
#include <string>

#include "batch/job_facts.h"
#include "tasks/task_tools.h"

namespace chorus {

// What the job learns from its first valid rows.
struct FirstRows {
  std::string column;         // the first row's prompt column
  int max_new_tokens = 0;     // the highest limit among them
  bool have_choices = false;  // for score; unreadable rows then get the same output keys
};

absl::StatusOr<FirstRows> CheckFirstRows(const JobFacts& job, const TaskTools& tools,
                                         const RowPreview& preview);

// The largest vLLM-style `logprobs` count in these rows' own settings, if any. All output rows have
// the same keys, so log-probabilities must then be on for the whole job.
std::optional<int> LogprobsAskedByRows(const RowPreview& preview, const SamplingSettings& flags);

// Turns on log-probabilities with that many alternatives, unless flags already set them.
void AllowLogprobs(int alternatives, SamplingSettings& flags);

}  // namespace chorus
