// One repository's part of the Hugging Face cache, laid out and locked as Python's client does:
//
//   models--OWNER--NAME/blobs/ETAG              a file's content
//   models--OWNER--NAME/snapshots/COMMIT/PATH   a link to a blob
//   models--OWNER--NAME/refs/REVISION           a commit
//   models--OWNER--NAME/trees/COMMIT.json       a listing
//   .locks/models--OWNER--NAME/ETAG.lock
//
// A dataset has "datasets" in place of "models".
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "hub/hub.h"
#include "hub/listing.h"
#include "util/file.h"

namespace chorus::hub {

// Names and revisions must pass IsSafePath. Reading writes nothing, and takes what is damaged as
// missing.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo_id,
            RepoKind kind = RepoKind::kModel);

  std::filesystem::path Snapshot(const std::string& commit) const;

  std::optional<std::string> ReadRef(const std::string& revision) const;
  absl::Status WriteRef(const std::string& revision, const std::string& commit) const;

  std::optional<Listing> ReadListing(const std::string& commit) const;
  absl::Status WriteListing(const std::string& commit, const Listing& listing) const;

  // The names and sizes of what a snapshot holds, for caches whose client kept no listing.
  Listing ListSnapshot(const std::string& commit) const;

  bool Has(const std::string& commit, const std::string& name, const RepoFile& file) const;

  // Puts a file in the snapshot. If its blob is missing, `complete` gets the partial file that
  // earlier runs left, and must finish it. While another process holds the lock, `on_wait` is
  // called repeatedly with that download's progress, and may return an error to give up.
  absl::Status Add(const std::string& commit, const std::string& name, const RepoFile& file,
                   absl::FunctionRef<absl::Status(File& partial)> complete,
                   absl::FunctionRef<absl::Status(uint64_t done_bytes)> on_wait) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace chorus::hub
