#include "hub/downloads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "util/status.h"

namespace chorus::hub {
namespace {

constexpr size_t kMostConnections = 8;  // as in Python's client

// Files with the same content share one blob and its lock, so one thread takes them all.
struct Blob {
  const RepoFile* file = nullptr;
  std::vector<std::string> names;
  uint64_t done_bytes = 0;
};

class Downloads {
 public:
  Downloads(const HubRequest& request, const RepoCache& cache, const std::string& commit,
            std::vector<Blob> blobs)
      : request_(request), cache_(cache), commit_(commit), blobs_(std::move(blobs)) {
    subject_ = blobs_.size() == 1 ? blobs_[0].names[0] : absl::StrCat(blobs_.size(), " files");
    for (const Blob& blob : blobs_) total_bytes_ += blob.file->size;
  }

  absl::Status Run(RemoteRepo& remote) {
    {
      std::vector<std::jthread> others;
      while (others.size() + 1 < std::min(blobs_.size(), kMostConnections))
        others.emplace_back([this, own = remote.AnotherConnection()]() mutable { Work(own); });
      Work(remote);
    }
    return failure_;
  }

 private:
  void Work(RemoteRepo& remote) {
    for (size_t i = next_++; i < blobs_.size(); i = next_++) {
      absl::Status status;
      try {
        status = Fetch(remote, blobs_[i]);
      } catch (const std::exception& error) {  // out of memory
        status = absl::ResourceExhaustedError(error.what());
      }
      const std::lock_guard lock(mutex_);
      failure_.Update(status);
      if (!failure_.ok()) return;
    }
  }

  absl::Status Fetch(RemoteRepo& remote, Blob& blob) {
    for (const std::string& name : blob.names) {
      const auto complete = [&](File& partial) {
        return remote.Download(commit_, name, *blob.file, partial,
                               [&](uint64_t done) { return Report(blob, done); });
      };
      const auto on_wait = [&](uint64_t done) {
        if (!has_waited_.exchange(true) && request_.on_notice)
          request_.on_notice("waiting for another process that is downloading " + request_.repo_id);
        return Report(blob, done);
      };
      RETURN_IF_ERROR(Annotate(cache_.Add(commit_, name, *blob.file, complete, on_wait), name));
    }
    return Report(blob, blob.file->size);
  }

  // Reports progress. Fails once any thread has failed, which also ends this thread's download.
  absl::Status Report(Blob& blob, uint64_t done) {
    const std::lock_guard lock(mutex_);
    done = std::min(done, blob.file->size);
    // A download that stands still must not look like progress to the ranks that wait for it.
    if (std::exchange(has_reported_, true) && done == blob.done_bytes) return Verdict();
    done_bytes_ += done - std::exchange(blob.done_bytes, done);
    if (request_.on_progress) request_.on_progress(subject_, done_bytes_, total_bytes_);
    return Verdict();
  }

  // Returns kCancelled and not the failure itself, since a kUnavailable would be retried.
  absl::Status Verdict() const { return failure_.ok() ? failure_ : absl::CancelledError(); }

  const HubRequest& request_;
  const RepoCache& cache_;
  const std::string& commit_;
  std::vector<Blob> blobs_;
  std::string subject_;
  uint64_t total_bytes_ = 0;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> has_waited_ = false;

  std::mutex mutex_;  // guards the members below
  uint64_t done_bytes_ = 0;
  bool has_reported_ = false;
  absl::Status failure_;
};

}  // namespace

absl::Status DownloadFiles(RemoteRepo& remote, const RepoCache& cache, const std::string& commit,
                           const Listing& listing, std::span<const std::string> names) {
  std::vector<Blob> blobs;
  std::map<std::string, size_t> places;
  for (const std::string& name : names) {
    const RepoFile& file = listing.at(name);
    if (file.hidden()) {
      return absl::PermissionDeniedError(absl::StrCat(
          "the ", remote.request().kind == RepoKind::kDataset ? "dataset" : "model",
          " is gated. Ask for access on its page, and give a token that may read it with "
          "--hf-token, HF_TOKEN or `hf auth login`"));
    }
    const auto [place, is_new] = places.emplace(file.etag(), blobs.size());
    if (is_new) blobs.push_back({&file});
    blobs[place->second].names.push_back(name);
  }
  return Downloads(remote.request(), cache, commit, std::move(blobs)).Run(remote);
}

}  // namespace chorus::hub
