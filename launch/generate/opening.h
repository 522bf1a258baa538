// Checks a generate job against its first rows, and says what it will do with them.
#pragma once

#include <deque>

#include "launch/job/report.h"
#include "launch/job/row_runner.h"

namespace chorus {

absl::StatusOr<FirstRows> OpenGeneration(const JobFacts& job, const RowTools& tools,
                                         const std::deque<InputRow>& preview);

// The most alternatives that any of these rows asks for with vLLM's `logprobs`, if one does. All
// output rows have the same keys, so the whole job must then have them.
std::optional<int> LogprobsAskedByRows(const std::deque<InputRow>& preview,
                                       const SamplingSettings& flags);

// Makes room for that many, where the flags leave it open.
void AllowLogprobs(int alternatives, SamplingSettings& flags);

}  // namespace chorus
