#include "data/output/columns.h"

#include "util/status.h"

namespace chorus {

std::vector<std::string> OutputColumns(const OutputOptions& options,
                                       const ResponseOptions& response) {
  if (!response.split_reasoning) return {options.column, options.column + "_meta"};
  return {options.column, options.column + "_reasoning", options.column + "_meta"};
}

absl::Status CheckColumnClash(const Row& row, std::span<const std::string> own_columns) {
  for (const std::string& column : own_columns) {
    if (row.columns.contains(column)) {
      return Invalid("the input already has a column ", column,
                     "; choose another name with --output-column");
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus
