// One repository on the Hub: its revisions, listings and files, with retries.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"
#include "hub/settings.h"
#include "util/file.h"

namespace chorus::hub {

enum class Patience {
  kOneQuickTry,  // when the cache is a fallback
  kRetry,
};

class RemoteRepo {
 public:
  // `request` names the repository, takes notices and progress, and must outlive this object.
  RemoteRepo(const HubRequest& request, const Settings& settings, const std::string& token);
  // A copy with its own connection, for another thread.
  RemoteRepo AnotherConnection() const { return {request_, settings_, token_}; }

  const HubRequest& request() const { return request_; }

  absl::StatusOr<std::string> ResolveRevision(const std::string& revision, Patience patience);
  // `revision` is the name that led to `commit`.
  absl::StatusOr<Listing> List(const std::string& commit, const std::string& revision,
                               Patience patience);

  // Also false if a mirror leaves the field out.
  absl::StatusOr<bool> IsPublic();
  // Downloads a small file, bypassing the cache.
  absl::StatusOr<std::string> ReadText(const std::string& commit, const std::string& name);

  // Called with the file's size so far. An error ends the download.
  using Progress = absl::FunctionRef<absl::Status(uint64_t done_bytes)>;

  // Completes `partial`, which is open to read and append and may hold the start of the file, and
  // verifies it.
  absl::Status Download(const std::string& commit, const std::string& name, const RepoFile& file,
                        File& partial, Progress progress);

 private:
  bool is_dataset() const { return request_.kind == RepoKind::kDataset; }
  // The URL paths of the repository's API and of its web page.
  std::string api() const {
    return (is_dataset() ? "/api/datasets/" : "/api/models/") + request_.repo_id;
  }
  std::string page() const { return (is_dataset() ? "/datasets/" : "/") + request_.repo_id; }

  std::string FileUrl(const std::string& commit, const std::string& name) const;

  absl::StatusOr<Listing> ListTree(const std::string& revision, Patience patience);
  absl::StatusOr<std::string> GetText(const std::string& url, Patience patience);
  absl::Status GetRest(const std::string& url, uint64_t size, File& partial, Progress progress);
  absl::Status Get(const HttpClient::Request& request, HttpClient::Sink sink);

  // Repeats `attempt` while it returns kUnavailable. The count of failures is reset whenever
  // `progress` reaches a new maximum.
  absl::Status Retry(absl::FunctionRef<absl::Status()> attempt,
                     absl::FunctionRef<uint64_t()> progress);

  absl::Status ExplainStatusCode(int code) const;
  absl::Status UnexpectedAnswer(const absl::Status& cause) const;
  std::string ServerMessage() const;
  std::optional<std::chrono::seconds> RequestedWait() const;

  const HubRequest& request_;
  Settings settings_;
  std::string token_;
  HttpClient http_;
  std::optional<std::chrono::seconds> requested_wait_;  // from the last response's headers
};

}  // namespace chorus::hub
