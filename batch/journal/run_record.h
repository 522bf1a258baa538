// Reads OUTPUT.run.json, which describes a finished job.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "batch/journal/identity.h"
#include "batch/journal/records.h"
#include "util/exit_code.h"

namespace chorus::journal {

// The file's format version. Keys may be added without a new version, but never changed.
inline constexpr int kRunRecordVersion = 1;

struct RunRecord {
  Json json;
  ExitCode code = kExitComplete;
  Totals totals;
  JobIdentity identity;
  std::string output_digest;
};

absl::StatusOr<RunRecord> ReadRunRecord(const std::filesystem::path& path);
absl::Status WriteRunRecord(const std::filesystem::path& path, const Json& json);

}  // namespace chorus::journal
