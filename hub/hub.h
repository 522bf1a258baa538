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

// The callbacks are optional. Files download on several threads, any of which may call them; calls
// of `on_progress` never overlap.
struct HubRequest {
  std::string repo_id;
  RepoKind kind = RepoKind::kModel;
  std::string revision;  // a branch, tag or commit; empty: main
  std::string token;     // empty: HF_TOKEN, then the saved login
  bool weights = true;   // false: only config, tokenizer and template files
  // Reports progress on `what`, a file's name or "3 files", even if another process downloads it.
  std::function<void(std::string_view what, uint64_t done_bytes, uint64_t total_bytes)> on_progress;
  std::function<void(std::string_view message)> on_notice;
  // Called with the name of each of a model's files, fetched or not. An error ends the fetch.
  std::function<absl::Status(std::string_view file)> check_file;
  // Called before weights are downloaded, once all other files are in `snapshot`. An error ends the
  // fetch, so that an unsupported model is refused early.
  std::function<absl::Status(const std::filesystem::path& snapshot)> before_weights;
};

// Whether `name` has the form of a Hub id, "owner/model" or "model". A folder may have it too.
bool LooksLikeHubId(std::string_view name);

// The model's snapshot folder in the cache, with every file that chorus reads. Several processes
// may fetch the same model at once.
absl::StatusOr<std::filesystem::path> FetchModel(const HubRequest& request);

}  // namespace chorus
