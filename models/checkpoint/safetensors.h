// Reads a model folder's model.safetensors, or the shards that its index lists.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/checkpoint.h"

namespace chorus {

// Checks every header against its file's size, so a truncated file is refused before any loading.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace chorus
