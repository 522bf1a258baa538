// Downloads several files of one commit into the cache, in parallel.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "hub/remote_repo.h"
#include "hub/repo_cache.h"

namespace chorus::hub {

// `listing` has all the `names`. The first failure ends the other downloads, which a later call
// resumes.
absl::Status DownloadFiles(RemoteRepo& remote, const RepoCache& cache, const std::string& commit,
                           const Listing& listing, std::span<const std::string> names);

}  // namespace chorus::hub
