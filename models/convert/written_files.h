// Lists the files that a conversion wrote, so that a later one can tell them from anyone else's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>

#include "absl/status/status.h"

namespace chorus::convert {

// Adds to `folder` a list of all that it holds.
absl::Status ListWrittenFiles(const std::filesystem::path& folder);

// Names the first thing in `folder` that chorus did not write, or that has changed since. A file of
// more than `most_bytes_read` counts as unchanged if its size is.
absl::Status CheckAllWritten(const std::filesystem::path& folder, uint64_t most_bytes_read);

// Whether these files of `folder` are in its list, and unchanged.
bool AreAsWritten(const std::filesystem::path& folder,
                  std::initializer_list<std::filesystem::path> files);

}  // namespace chorus::convert
