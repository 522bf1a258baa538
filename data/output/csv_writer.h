// Writes rows of JSON as CSV or TSV. Lists and objects stay JSON, each in one cell.
#pragma once

#include <filesystem>
#include <set>

#include "data/output/text_sink.h"
#include "data/tables/column_shapes.h"

namespace chorus {

// Returns how many cells got a formula guard (see formula_guard.h). Formulas in the `as_given`
// columns get none, as they had none in the input CSV. In a declared column a string is JSON too,
// with its quotes, so that "1" differs from 1 and every cell can be parsed.
absl::StatusOr<int64_t> WriteCsv(TextSink& file, char separator, std::span<const Column> columns,
                                 const std::set<std::string>& as_given, RowReplay rows);

}  // namespace chorus
