// Uploads files with the Hub's own `hf` command.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace chorus {

// Polled during an upload. Returns the reason to stop it, or an empty string to go on.
using UploadTick = absl::FunctionRef<std::string()>;

// The keys of `texts` and `files`, and `replaced`, are paths within the repository.
struct HfUpload {
  std::string repo;  // a dataset
  bool is_private;   // applies only to a new repository
  std::string token;
  std::map<std::string, std::string> texts;
  std::map<std::string, std::filesystem::path> files;
  std::string replaced;  // a pattern of files to delete, or empty
};

bool HasHfCommand();

// Returns kCancelled if `tick` asked for a stop.
absl::Status RunHfUpload(const HfUpload& upload, UploadTick tick);

}  // namespace chorus
