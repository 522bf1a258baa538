// The implementation of Tables in the Arrow module, which LoadTables loads.
#pragma once

#include <arrow/result.h>

#include <exception>

#include "data/tables/tables.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tables {

class ArrowTables final : public Tables {
 public:
  Source ReadParquet(const std::filesystem::path& path, const std::string& name) const override;
  Source ReadArrow(const std::filesystem::path& path, const std::string& name) const override;
  std::string AddPartitions(const std::string& schema,
                            std::span<const PartitionValue> values) const override;
  absl::Status CheckWritable(std::span<const std::string> schemas) const override;
  absl::StatusOr<int> WriteParquet(const ParquetRequest& request) const override;
};

// Runs `step`, and converts its arrow::Status, or an exception from Parquet's code, to a Status.
template <typename Step>
absl::Status Attempt(std::string_view what, Step step) {
  std::string cause;
  try {
    const arrow::Status status = step();
    if (status.ok()) return absl::OkStatus();
    cause = status.IsOutOfMemory() ? "out of memory: " + status.message()
                                   : status.ToStringWithoutContextLines();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  return Invalid(what, ": ", Abbreviate(StripSpace(cause), 500));
}

}  // namespace chorus::tables
