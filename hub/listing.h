// The files of one commit of a repository, as the Hub and Python's cache describe them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus::hub {

struct RepoFile {
  uint64_t size = 0;
  std::string git_id;    // SHA-1 of git's blob
  std::string sha256;    // of the content; only files in Git LFS have it
  std::string xet_hash;  // not used, but Python's client expects it in the cache

  // Names the file in the cache. Always hex digits, unless hidden().
  const std::string& etag() const { return sha256.empty() ? git_id : sha256; }
  // The Hub replaces the hashes with asterisks for a gated model that the user may not read.
  bool hidden() const { return etag().starts_with('*'); }

  bool operator==(const RepoFile&) const = default;
};

// By path. Every path passes IsSafePath.
using Listing = std::map<std::string, RepoFile>;

bool IsCommitHash(std::string_view text);

// Whether `path` is printable and stays inside any folder that it is joined to.
bool IsSafePath(std::string_view path);

// The commit in an answer of /api/models/ID/revision/NAME.
absl::StatusOr<std::string> ParseCommit(std::string_view json);

// One page of /api/models/ID/tree/COMMIT. Folders and unsafe paths are left out.
absl::StatusOr<Listing> ParseTreePage(std::string_view json);

// The format of trees/COMMIT.json in the cache.
absl::StatusOr<Listing> ParseCachedListing(std::string_view json);
std::string FormatCachedListing(const Listing& listing);

}  // namespace chorus::hub
