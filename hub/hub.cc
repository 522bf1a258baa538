#include "hub/hub.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "hub/downloads.h"
#include "hub/model_files.h"
#include "hub/remote_repo.h"
#include "hub/repo_cache.h"
#include "hub/settings.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace hub {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr size_t kMaxIdPartLength = 96;

bool IsIdPart(std::string_view part) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !part.empty() && part.size() <= kMaxIdPartLength && is_word(part.front()) &&
         is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

std::string FormatBytes(double bytes) {
  return bytes < 1e9 ? absl::StrFormat("%.0f MB", bytes / 1e6)
                     : absl::StrFormat("%.1f GB", bytes / 1e9);
}

Names Joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// transformers reads added_tokens.json only if tokenizer_config.json doesn't list those tokens.
bool ListsAddedTokens(const fs::path& snapshot) {
  const Json settings = ReadJsonObject(snapshot / "tokenizer_config.json").value_or(Json());
  return FindMember(settings, "added_tokens_decoder") != nullptr;
}

// A snapshot that has enough for the request.
struct Cached {
  std::string commit;
  bool listed;  // whether the listing is cached; if not, the repository may have more files
};

// One call of FetchModel: decides between the cache and the Hub.
class Fetch {
 public:
  Fetch(const HubRequest& request, std::string revision, Settings settings)
      : request_(request),
        revision_(std::move(revision)),
        settings_(std::move(settings)),
        cache_(settings_.cache, request.repo_id) {}

  absl::StatusOr<fs::path> Run() {
    const absl::StatusOr<Cached> cached = FindCached();
    if (cached.ok() && request_.check_file)
      RETURN_IF_ERROR(CheckFiles(cache_.ReadListing(cached->commit).value_or(Listing())));
    if (settings_.offline) {
      if (cached.ok()) return cache_.Snapshot(cached->commit);
      return absl::NotFoundError(absl::StrCat(
          Subject(), ": ", cached.status().message(), " in ", settings_.cache.string(),
          ", and HF_HUB_OFFLINE forbids downloads; unset it on a machine with a network"));
    }
    if (cached.ok() && cached->listed && cached->commit == revision_)
      return cache_.Snapshot(revision_);

    ASSIGN_OR_RETURN(const std::string token, FindToken(request_.token, settings_));
    RemoteRepo remote(request_, settings_, token);
    const absl::StatusOr<std::string> commit =
        Update(remote, cached.ok() ? cached->commit : std::string());
    if (commit.ok()) return cache_.Snapshot(*commit);
    RETURN_IF_ERROR(refusal_);
    if (!cached.ok()) return Annotate(commit.status(), "cannot download " + Subject());
    Notice("using the cached ", Subject(),
           ", which may be out of date: ", commit.status().message());
    return cache_.Snapshot(cached->commit);
  }

 private:
  std::string Subject() const {
    return revision_ == "main" ? request_.repo_id
                               : absl::StrCat(request_.repo_id, " at ", revision_);
  }

  template <typename... Pieces>
  void Notice(const Pieces&... pieces) const {
    if (request_.on_notice) request_.on_notice(absl::StrCat(pieces...));
  }

  absl::Status CheckFiles(const Listing& listing) const {
    for (const auto& [name, file] : listing) RETURN_IF_ERROR(request_.check_file(name));
    return absl::OkStatus();
  }

  // Those of `names` that the snapshot lacks.
  Names Missing(const std::string& commit, const Listing& listing, Names names) const {
    std::erase_if(names, [&](const std::string& name) {
      return listing.contains(name) && cache_.Has(commit, name, listing.at(name));
    });
    return names;
  }

  // The error says what is not cached.
  absl::StatusOr<Cached> FindCached() const {
    const std::optional<std::string> commit =
        IsCommitHash(revision_) ? revision_ : cache_.ReadRef(revision_);
    if (!commit || !IsDirectory(cache_.Snapshot(*commit))) return Invalid("it is not cached");
    std::optional<Listing> listing = cache_.ReadListing(*commit);
    const bool listed = listing.has_value();
    if (!listed) listing = cache_.ListSnapshot(*commit);

    const fs::path snapshot = cache_.Snapshot(*commit);
    Names needed = VocabularyFiles(*listing);
    if (!listed && needed.empty()) needed.emplace_back(kTokenizerFile);
    if (listing->contains(kConfigFile) || request_.weights) needed.emplace_back(kConfigFile);
    needed = Joined(std::move(needed), SettingsFiles(*listing));
    if (!Missing(*commit, *listing, {kAddedTokensFile}).empty() && ListsAddedTokens(snapshot))
      std::erase(needed, kAddedTokensFile);
    if (request_.weights) {
      needed = Joined(std::move(needed), ExtraWeightFiles(*listing));
      const std::string entry = needed.emplace_back(WeightsEntry(*listing).value_or(kWeightsFile));
      if (IsWeightsIndex(entry)) {
        const absl::StatusOr<Names> shards = ReadShardNames(snapshot / entry);
        if (!shards.ok()) return Invalid("a valid ", entry, " is not cached");
        needed = Joined(std::move(needed), *shards);
      }
    }
    if (needed.empty()) needed.emplace_back(kConfigFile);
    if (const Names missing = Missing(*commit, *listing, needed); !missing.empty()) {
      return Invalid(missing.front(), " is not cached");
    }
    return Cached{*commit, listed};
  }

  // Brings the revision's commit into the cache and returns it. `usable_commit` may be empty.
  absl::StatusOr<std::string> Update(RemoteRepo& remote, const std::string& usable_commit) {
    const auto patience = [](bool can_do_without) {
      return can_do_without ? Patience::kOneQuickTry : Patience::kRetry;
    };
    std::string commit = revision_;
    if (!IsCommitHash(revision_)) {
      ASSIGN_OR_RETURN(commit, remote.ResolveRevision(revision_, patience(!usable_commit.empty())));
    }
    std::optional<Listing> listing = cache_.ReadListing(commit);
    if (!listing) {
      ASSIGN_OR_RETURN(listing, remote.List(commit, revision_, patience(commit == usable_commit)));
      cache_.WriteListing(commit, *listing).IgnoreError();  // only saves a later request
    }
    RETURN_IF_ERROR(DownloadModel(remote, commit, *listing));
    // The ref moves last, so that an interrupted update leaves the old snapshot in use.
    if (commit != revision_) {
      if (const absl::Status status = cache_.WriteRef(revision_, commit); !status.ok()) {
        Notice("the cache cannot record the commit of ", Subject(), ": ", status.message());
      }
    }
    return commit;
  }

  absl::Status DownloadModel(RemoteRepo& remote, const std::string& commit,
                             const Listing& listing) {
    if (request_.check_file) refusal_ = CheckFiles(listing);
    RETURN_IF_ERROR(refusal_);
    std::string entry;
    if (request_.weights) {
      ASSIGN_OR_RETURN(entry, WeightsEntry(listing));
    }
    RETURN_IF_ERROR(DownloadSmallFiles(remote, commit, listing, entry));
    if (!request_.weights) return absl::OkStatus();

    Names weights = {entry};
    if (IsWeightsIndex(entry)) {
      ASSIGN_OR_RETURN(weights, ReadShardNames(cache_.Snapshot(commit) / entry));
    }
    weights = Missing(commit, listing, weights);
    double bytes = 0;
    for (const std::string& name : weights) {
      if (!listing.contains(name))
        return Invalid(entry, " names ", name, ", which the repository lacks");
      bytes += listing.at(name).size;
    }
    RETURN_IF_ERROR(Download(remote, commit, listing, ExtraWeightFiles(listing)));
    if (weights.empty()) return absl::OkStatus();
    if (request_.before_weights) refusal_ = request_.before_weights(cache_.Snapshot(commit));
    RETURN_IF_ERROR(refusal_);
    Notice("downloading the weights of ", Subject(), " (", FormatBytes(bytes), ") into ",
           settings_.cache.string());
    return Download(remote, commit, listing, weights);
  }

  absl::Status DownloadSmallFiles(RemoteRepo& remote, const std::string& commit,
                                  const Listing& listing, const std::string& weights_entry) const {
    Names first = SettingsFiles(listing);
    if (IsWeightsIndex(weights_entry)) first.push_back(weights_entry);
    // These files make a snapshot look complete to a client that has no listing, so they come last:
    // an interrupted download must not look like a model without a chat template.
    Names last = VocabularyFiles(listing);
    if (listing.contains(kConfigFile)) {
      last.emplace_back(kConfigFile);
    } else if (request_.weights || last.empty()) {
      return Unsupported("it has no ", kConfigFile, request_.weights ? "" : " and no tokenizer",
                         "; choose a model in transformers' format");
    }
    for (const std::string& name : Joined(first, last)) {
      if (listing.at(name).size > kMaxTextFileBytes) {
        return Invalid(name, " is larger than the limit of ", kMaxTextFileBytes >> 20, " MiB");
      }
    }
    RETURN_IF_ERROR(Download(remote, commit, listing, first));
    return Download(remote, commit, listing, last);
  }

  absl::Status Download(RemoteRepo& remote, const std::string& commit, const Listing& listing,
                        const Names& names) const {
    return DownloadFiles(remote, cache_, commit, listing, Missing(commit, listing, names));
  }

  const HubRequest& request_;
  const std::string revision_;
  const Settings settings_;
  const RepoCache cache_;
  absl::Status refusal_;  // a callback's error, for which there is no fallback to the cache
};

}  // namespace
}  // namespace hub

bool LooksLikeHubId(std::string_view name) {
  if (absl::StrContains(name, "--") || absl::StrContains(name, "..") || name.ends_with(".git")) {
    return false;
  }
  const std::vector<std::string_view> parts = absl::StrSplit(name, absl::MaxSplits('/', 1));
  return std::ranges::all_of(parts, hub::IsIdPart);
}

absl::StatusOr<std::filesystem::path> FetchModel(const HubRequest& request) {
  if (!LooksLikeHubId(request.repo_id)) {
    return Invalid("'", request.repo_id, "' is not a Hub id, which has the form owner/model");
  }
  std::string revision = request.revision.empty() ? "main" : request.revision;
  if (!hub::IsSafePath(revision)) {
    return Invalid("--revision '", revision, "' is not the name of a branch, tag or commit");
  }
  ASSIGN_OR_RETURN(hub::Settings settings, hub::ReadSettings());
  return hub::Fetch(request, std::move(revision), std::move(settings)).Run();
}

}  // namespace chorus
