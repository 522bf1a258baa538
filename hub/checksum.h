// Checks downloaded bytes against the hash that the Hub lists.
#pragma once

#include "absl/status/statusor.h"
#include "hub/listing.h"
#include "util/file.h"

namespace chorus::hub {

// Whether `content` has the size and the hash of `expected`.
absl::StatusOr<bool> HasContent(const File& content, const RepoFile& expected);

}  // namespace chorus::hub
