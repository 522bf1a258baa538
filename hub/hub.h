// Downloads a model from the Hugging Face Hub into the cache that Python's client also uses.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus {

enum class RepoKind { kModel, kDataset };

// The callbacks are optional. Files come on several threads, any of which may give notices or, one
// at a time, progress.
struct HubRequest {
  std::string repo_id;
  RepoKind kind = RepoKind::kModel;
  std::string revision;  // a branch, tag or commit; empty: main
  std::string token;     // empty: HF_TOKEN, then the saved login
  bool weights = true;   // false: only config, tokenizer and template files
  // Called whenever more has come of one file or of "3 files", even if another process fetches it.
  std::function<void(std::string_view what, uint64_t done_bytes, uint64_t total_bytes)> on_progress;
  std::function<void(std::string_view message)> on_notice;
  // Called with the name of each of a model's files, fetched or not. An error ends the fetch.
  std::function<absl::Status(std::string_view file)> check_file;
  // Called once all else is in `snapshot`, if weights are about to be downloaded. An error
  // ends the fetch, so that an unsupported model is refused early.
  std::function<absl::Status(const std::filesystem::path& snapshot)> before_weights;
};

// Whether `name` has the form of a Hub id, "owner/model" or "model". A folder may have it too.
bool LooksLikeHubId(std::string_view name);

// The model's snapshot folder in the cache, with every file that chorus reads. Several processes
// may fetch the same model at once.
absl::StatusOr<std::filesystem::path> FetchModel(const HubRequest& request);

}  // namespace chorus
