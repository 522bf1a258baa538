// What follows when a row is the output of an earlier job.
#pragma once

#include "tasks/row.h"
#include "tasks/sampling_settings.h"

namespace chorus {

// The row's own sampling settings, or null. Unless --sampling-column names them, those of a row
// that generate wrote have served that job.
Json OwnSampling(const Row& row, const SamplingSettings& flags);

// FailedPrecondition if `column` is the result of an earlier job, which failed for this row.
absl::Status CheckEarlierResult(const Row& row, std::string_view column);

}  // namespace chorus
