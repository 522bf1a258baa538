// Who may read and write the files that take the place of others.
#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "absl/status/status.h"

namespace chorus {

// Gives `path` the group, mode and POSIX ACL of `like`, if that exists, and the bits of `added`. A
// user who is not in that group gets a stricter mode, so that nobody gains access.
void CopyAccess(const std::filesystem::path& like, const std::filesystem::path& path,
                mode_t added = S_IRUSR | S_IWUSR);

// Removes `path` and all that it holds, even if the user has made its folders read-only.
absl::Status RemoveTree(const std::filesystem::path& path);

}  // namespace chorus
