// The columns that a job adds to each row.
#pragma once

#include <string>
#include <vector>

#include "data/options.h"
#include "tasks/options.h"
#include "tasks/row.h"

namespace chorus {

// The result's column first, and that of its metadata last.
std::vector<std::string> OutputColumns(const OutputOptions& options, const TaskOptions& tasks);

// For TableFacts: the JSON Schema of each of those that a table must not type by its values.
Json DeclaredColumns(const OutputOptions& options, const TaskOptions& tasks);

// Refuses a row that has one of `own_columns` already.
absl::Status CheckColumnClash(const Row& row, std::span<const std::string> own_columns);

}  // namespace chorus
