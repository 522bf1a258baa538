// Checks a job of score, lookahead or decide against its first rows, and says what it will do.
#pragma once

#include <deque>

#include "launch/job/report.h"
#include "launch/job/row_runner.h"

namespace chorus {

absl::StatusOr<FirstRows> OpenScoring(const JobFacts& job, const RowTools& tools,
                                      const std::deque<InputRow>& preview);

}  // namespace chorus
