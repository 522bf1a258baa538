// A dataset on the Hub, whose files are downloaded into the shared cache as they are needed.
#pragma once

#include <memory>

#include "hub/remote_repo.h"
#include "hub/repo_cache.h"

namespace chorus::hub {

class Dataset {
 public:
  // Resolves the revision and lists its files. Falls back on the cache if the Hub doesn't answer.
  static absl::StatusOr<std::unique_ptr<Dataset>> Open(HubRequest request);

  const std::string& commit() const { return commit_; }
  const Listing& listing() const { return listing_; }
  // `name` is in the listing.
  absl::StatusOr<std::filesystem::path> Fetch(const std::string& name);

 private:
  Dataset(HubRequest request, const Settings& settings, const std::string& token);

  absl::Status Update(const std::string& revision, bool cached);

  const HubRequest request_;
  const bool offline_;
  const RepoCache cache_;
  RemoteRepo remote_;
  std::string commit_;
  Listing listing_;
};

}  // namespace chorus::hub
