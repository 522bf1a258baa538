// Picks one save, the folder of an iteration, from a Megatron checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

namespace chorus {

struct MegatronSave {
  std::filesystem::path root;    // holds the iterations, and perhaps a config and a tokenizer
  std::filesystem::path folder;  // holds the weights
};

// Whether `path` is a root or an iteration's folder, finished or not.
bool LooksLikeMegatron(const std::filesystem::path& path);

// `path` is a root or an iteration's folder. In a root, the default is the save that its tracker
// file names, or else the highest.
absl::StatusOr<MegatronSave> FindMegatronSave(const std::filesystem::path& path,
                                              std::optional<int64_t> iteration);

}  // namespace chorus
