#include "hub/dataset.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "hub/downloads.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

// For a cache without the repository's listing: infers the missing shards from names such as
// train-00000-of-00009.parquet, so that a partly cached split isn't taken for a complete one.
Listing WithAllShards(const Listing& cached) {
  constexpr size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  Listing listing = cached;
  std::set<std::pair<std::string, std::string>> seen;
  for (const auto& [name, file] : cached) {
    const size_t of = name.rfind(kOf);
    const size_t end = of + kOf.size() + kDigits;
    int shards = 0;
    if (of == std::string::npos || of < kDigits || end >= name.size() || name[end] != '.' ||
        !absl::SimpleAtoi(name.substr(end - kDigits, kDigits), &shards)) {
      continue;
    }
    const auto [around, is_new] = seen.emplace(name.substr(0, of - kDigits), name.substr(of));
    if (!is_new) continue;
    const auto shard = [&](int number) {
      return absl::StrFormat("%s%05d%s", around->first, number, around->second);
    };
    const int first = cached.contains(shard(shards)) ? 1 : 0;  // some writers count from 1
    for (int i = 0; i < shards; ++i) listing.try_emplace(shard(first + i));
  }
  return listing;
}

}  // namespace

Dataset::Dataset(HubRequest request, const Settings& settings, const std::string& token)
    : request_(std::move(request)),
      offline_(settings.offline),
      cache_(settings.cache, request_.repo_id, RepoKind::kDataset),
      remote_(request_, settings, token) {}

absl::StatusOr<std::unique_ptr<Dataset>> Dataset::Open(HubRequest request) {
  const std::string revision = request.revision.empty() ? "main" : request.revision;
  if (!IsSafePath(revision)) return Invalid("'", revision, "' is no branch, tag or commit");
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  ASSIGN_OR_RETURN(const std::string token, FindToken(request.token, settings));
  request.kind = RepoKind::kDataset;
  if (!request.on_notice) request.on_notice = [](std::string_view) {};
  std::unique_ptr<Dataset> dataset(new Dataset(std::move(request), settings, token));

  const RepoCache& cache = dataset->cache_;
  const std::string known =
      IsCommitHash(revision) ? revision : cache.ReadRef(revision).value_or("");
  const bool cached = !known.empty() && IsDirectory(cache.Snapshot(known));
  absl::Status status = settings.offline ? absl::NotFoundError("HF_HUB_OFFLINE is set")
                                         : dataset->Update(revision, cached);
  if (status.ok()) return dataset;
  if (!cached) return status;

  const std::optional<Listing> listing = cache.ReadListing(known);
  dataset->commit_ = known;
  dataset->listing_ = listing ? *listing : WithAllShards(cache.ListSnapshot(known));
  if (!settings.offline || !listing) {
    dataset->request_.on_notice(
        absl::StrCat("using the cached ", dataset->request_.repo_id, ", which may be ",
                     listing ? "out of date: " : "out of date or incomplete: ", status.message()));
  }
  return dataset;
}

absl::Status Dataset::Update(const std::string& revision, bool cached) {
  commit_ = revision;
  if (!IsCommitHash(revision)) {
    ASSIGN_OR_RETURN(commit_, remote_.ResolveRevision(
                                  revision, cached ? Patience::kOneQuickTry : Patience::kRetry));
  }
  std::optional<Listing> listing = cache_.ReadListing(commit_);
  if (!listing) {
    ASSIGN_OR_RETURN(listing, remote_.List(commit_, revision, Patience::kRetry));
    cache_.WriteListing(commit_, *listing).IgnoreError();  // the cache may be read-only
  }
  listing_ = *std::move(listing);
  if (commit_ != revision) cache_.WriteRef(revision, commit_).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> Dataset::Fetch(const std::string& name) {
  const RepoFile& file = listing_.at(name);
  std::filesystem::path path = cache_.Snapshot(commit_) / name;
  if (cache_.Has(commit_, name, file)) return path;
  const std::string subject = "cannot download " + request_.repo_id;
  if (offline_)
    return absl::NotFoundError(absl::StrCat(subject, "/", name, ": HF_HUB_OFFLINE is set"));
  if (file.etag().empty())
    return absl::NotFoundError(absl::StrCat(subject, "/", name, ": the Hub did not answer"));
  RETURN_IF_ERROR(Annotate(DownloadFiles(remote_, cache_, commit_, listing_, {&name, 1}), subject));
  return path;
}

}  // namespace chorus::hub
