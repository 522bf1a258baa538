#include "launch/output/columns.h"

#include "util/status.h"

namespace chorus {

std::vector<std::string> OutputColumns(const OutputOptions& options) {
  if (!options.split_reasoning) return {options.column, options.column + "_meta"};
  return {options.column, options.column + "_reasoning", options.column + "_meta"};
}

absl::Status CheckColumnClash(const InputRow& row, const OutputOptions& options) {
  for (const std::string& column : OutputColumns(options)) {
    if (row.columns.contains(column)) {
      return Invalid("the input already has a column ", column,
                     "; choose another name with --output-column");
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus
