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

// Such as response_meta, for response and for response_parsed.
std::string MetaColumnOf(std::string_view column);

// The name of the last column, such as response_messages, that an earlier job added with this
// suffix. Empty if there is none.
std::string LatestResultColumn(const Row& row, std::string_view suffix);

}  // namespace chorus
