// Handles input rows that are the output of an earlier job.
#pragma once

#include "tasks/row.h"
#include "tasks/sampling_settings.h"

namespace chorus {

// The row's own sampling settings, or null. In a row that generate wrote, `sampling` was meant for
// that earlier job, and is ignored unless --sampling-column names it.
Json OwnSampling(const Row& row, const SamplingSettings& flags);

// FailedPrecondition if `column` is the result of an earlier job, which failed for this row.
absl::Status CheckEarlierResult(const Row& row, std::string_view column);

}  // namespace chorus
