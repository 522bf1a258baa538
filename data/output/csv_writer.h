// Writes rows of JSON as CSV or TSV. Lists and objects stay JSON, each in one cell.
#pragma once

#include <filesystem>
#include <set>

#include "data/output/text_sink.h"
#include "data/tables/column_shapes.h"

namespace chorus {

// Returns how many cells got a guard against being run as a formula. The columns in `as_given` came
// from a CSV file that had formulas with none.
absl::StatusOr<int64_t> WriteCsv(TextSink& file, char separator, std::span<const Column> columns,
                                 const std::set<std::string>& as_given, RowReplay rows);

}  // namespace chorus
