// Keeps the files that a job writes apart from each other, and from those that it reads.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "batch/options.h"

namespace chorus {

// An extra file that a job writes, such as the --html page or the --trace.
struct SideFile {
  std::string_view flag;
  std::string name;
  std::string_view noun;
  std::string_view start;  // its first bytes, by which a later run recognises it as ours
};

// Returns the path with symlinks resolved, and creates its folder. Refuses a file that is
// unwritable, that the job uses for something else, or (without --overwrite) that isn't ours.
absl::StatusOr<std::filesystem::path> PrepareSideFile(const SideFile& file,
                                                      const JobOptions& options);

// Refuses an output that is also a file that the job reads, even with --overwrite.
absl::Status CheckOutputIsNoInput(const std::string& output, const JobOptions& options);

}  // namespace chorus
