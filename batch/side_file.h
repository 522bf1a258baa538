// Keeps the files that a job writes apart from each other, and from those that it reads.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "batch/options.h"

namespace chorus {

// One beside the output, such as a page or a trace.
struct SideFile {
  std::string_view flag;
  std::string name;
  std::string_view noun;
  std::string_view start;  // by which a later run knows such a file as ours
};

// Gives the path behind any links, and makes its folder. Refuses one that cannot be written, that
// the job reads or writes otherwise, or that holds something else, unless --overwrite is given.
absl::StatusOr<std::filesystem::path> PrepareSideFile(const SideFile& file,
                                                      const JobOptions& options);

// Refuses an output that the job reads, which even --overwrite must spare.
absl::Status CheckOutputIsNoInput(const std::string& output, const JobOptions& options);

}  // namespace chorus
