// Uploads files with the Hub's own `hf` command.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace chorus {

// Called often while an upload runs. It gives the cause for which that must stop, or nothing.
using UploadTick = absl::FunctionRef<std::string()>;

// All paths are those in the repository.
struct HfUpload {
  std::string repo;  // a dataset
  bool is_private;   // if it is new
  std::string token;
  std::map<std::string, std::string> texts;
  std::map<std::string, std::filesystem::path> files;
  std::string replaced;  // a pattern of files to delete, or empty
};

bool HasHfCommand();

// kCancelled after a stop.
absl::Status RunHfUpload(const HfUpload& upload, UploadTick tick);

}  // namespace chorus
